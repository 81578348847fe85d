//! The commands of PostgreSQL and Redis. A name is one of a fixed list of words, so no value gets into it.

use tracer_record::Message;

use super::{Chunk, Say, names};

const SQL: &str = "SELECT INSERT UPDATE DELETE WITH BEGIN COMMIT ROLLBACK CREATE DROP ALTER COPY SET SHOW CALL \
    MERGE TRUNCATE VACUUM LOCK LISTEN NOTIFY";
const REDIS: &str = "GET SET DEL EXISTS EXPIRE TTL INCR INCRBY DECR MGET MSET SETEX SETNX KEYS SCAN PING INFO HGET HSET \
    HDEL HGETALL HMGET HINCRBY LPUSH RPUSH LPOP RPOP LRANGE BLPOP BRPOP BLMOVE SADD SREM SMEMBERS ZADD ZREM ZRANGE \
    BZPOPMIN XADD XREAD XREADGROUP PUBLISH SUBSCRIBE PSUBSCRIBE MONITOR EVAL EVALSHA MULTI EXEC AUTH HELLO CLIENT \
    SELECT DEBUG";
const STARTUP: [u8; 4] = [0, 3, 0, 0];

/// Each has a tag, and a length that counts itself. The last may be cut.
fn postgres_messages(mut bytes: &[u8]) -> impl Iterator<Item = (u8, usize, &[u8])> {
    std::iter::from_fn(move || {
        let (&[tag, ref len @ ..], rest) = bytes.split_first_chunk::<5>()?;
        let len = (u32::from_be_bytes(*len) as usize).checked_sub(4)?;
        let (body, rest) = rest.split_at(len.min(rest.len()));
        bytes = rest;
        Some((tag, 5 + len, body))
    })
}

pub fn is_postgres_request(Chunk { head, len, .. }: Chunk<'_>) -> bool {
    let is_startup =
        head.starts_with(&(len as u32).to_be_bytes()) && head.get(4..8) == Some(&STARTUP);
    is_startup
        || (matches!(head, [b'Q' | b'P' | b'B', 0, ..])
            && postgres_messages(head).all(|(tag, ..)| b"QPBDESCH".contains(&tag))
            && postgres_messages(head).map(|(_, len, _)| len).sum::<usize>() == len)
}

pub fn postgres_request(head: &[u8], name: &mut String, say: Say<'_>) {
    let statement = postgres_messages(head).find_map(|(tag, _, body)| match tag {
        b'Q' => Some(body),
        b'P' => body.splitn(2, |&byte| byte == 0).nth(1),
        _ => None,
    });
    match (statement, head.first()) {
        _ if head.get(4..8) == Some(&STARTUP) => name.push_str("connect"),
        (Some(text), _) if names::command(text, SQL, name) => {}
        (Some(_), _) => name.push_str("query"),
        (_, Some(b'B')) => name.push_str("prepared statement"),
        (_, Some(b'X')) => return say(Message::Aside),
        _ => return,
    }
    say(Message::Request { stream: 0, name });
    if name == "LISTEN" {
        say(Message::Upgrade);
    }
}

pub fn postgres_answer(head: &[u8], say: Say<'_>) {
    let is_error = postgres_messages(head).any(|(tag, ..)| tag == b'E');
    say(Message::Answer { stream: 0, status: 0, is_error });
}

/// A command is an array of strings, the first of which is its name.
fn redis_command(head: &[u8]) -> Option<&[u8]> {
    let mut lines = head.split(|&byte| byte == b'\n');
    let mut is_count =
        |mark| matches!(lines.next(), Some([first, b'1'..=b'9', .., b'\r']) if *first == mark);
    (head.starts_with(b"*") && is_count(b'*') && is_count(b'$')).then(|| lines.next())?
}

pub fn is_redis_request(head: &[u8]) -> bool {
    redis_command(head).is_some_and(|word| names::command(word, REDIS, &mut String::new()))
}

pub fn redis_request(head: &[u8], name: &mut String, say: Say<'_>) {
    let Some(word) = redis_command(head) else { return };
    if !names::command(word, REDIS, name) {
        name.push_str("command");
    }
    say(Message::Request { stream: 0, name });
    if name.ends_with("SUBSCRIBE") || name == "MONITOR" {
        say(Message::Upgrade);
    }
}

pub fn redis_answer(head: &[u8], say: Say<'_>) {
    say(Message::Answer { stream: 0, status: 0, is_error: head.starts_with(b"-") });
}
