//! Makes one Record of a request that was answered at once, which costs the analysis a fraction of its calls.

use anyhow::Result;
use tracer_ebpf::call_fold::SLOW_CALL;
use tracer_record::{Exchange, Fact, Message, Pid, QuickCall, QuickTurn, Record, WholeCall};

use super::{Chunk, Listener, Speech};
use crate::pipeline::Next;

impl Listener {
    #[inline]
    pub(super) fn exchange(
        &mut self,
        at: &Record<'_>,
        exchange: &Exchange<'_>,
        next: &mut impl Next,
    ) -> Result<()> {
        if let Some(turn) = self.quick_turn(at.pid, exchange) {
            return next.record(&at.with(Fact::QuickTurn { turn, name: &self.name }));
        }
        let &Exchange { task, arrival, ago, read, answer } = exchange;
        let at_read = Record { ts: at.ts.saturating_sub(ago), ..at.clone() };
        if task != 0 {
            next.record(&at_read.with(Fact::InTask { id: task, is_async: true }))?;
        }
        if let Some(arrival) = arrival {
            next.record(&at_read.with(Fact::Arrived(arrival)))?;
        }
        self.whole_call(&at_read, read, next)?;
        answer.map_or(Ok(()), |answer| self.whole_call(at, answer, next))
    }

    /// Leaves the request's name in `self.name`.
    #[inline]
    fn quick_turn(&mut self, pid: Pid, exchange: &Exchange<'_>) -> Option<QuickTurn> {
        let &Exchange { task, arrival, ago, read: (read, request), .. } = exchange;
        let (write, answer) = exchange.answer?;
        let ((fd, request), (_, answer)) = (Chunk::of(read, request)?, Chunk::of(write, answer)?);
        let is_peek = read.args[3] & libc::MSG_PEEK as u64 != 0;
        let speech = self.connections.get_mut(&(pid, fd))?;
        // HTTP/2 has state, so its bytes cannot be heard a second time.
        if ago >= SLOW_CALL || is_peek || answer.is_read || matches!(speech, Speech::Http2(_)) {
            return None;
        }
        self.name.clear();
        let Message::Request { .. } = only_message(speech, request, &mut self.name)? else {
            return None;
        };
        let Message::Answer { status, is_error, .. } =
            only_message(speech, answer, &mut self.name)?
        else {
            return None;
        };
        Some(QuickTurn {
            fd,
            task,
            protocol: speech.protocol(),
            status,
            is_error,
            unread: arrival.filter(|it| it.ago > 0).map_or(0, |it| it.ago + read.took),
            handling: ago.saturating_sub(write.took),
            read: quick_call(read)?,
            write: quick_call(write)?,
        })
    }
}

#[inline]
fn only_message(speech: &mut Speech, chunk: Chunk<'_>, name: &mut String) -> Option<Message<()>> {
    let (mut last, mut count) = (None, 0);
    speech.hear(chunk, name, &mut |message| (last, count) = (Some(message.map(drop)), count + 1));
    last.filter(|_| count == 1)
}

fn quick_call(WholeCall { nr, ret, took, .. }: WholeCall) -> Option<QuickCall> {
    Some(QuickCall { nr, bytes: ret.try_into().ok()?, took: took.try_into().ok()? })
}
