//! Draws the state. Each screen gives lines for the room that it has, and only the rows that show
//! are ever formatted.

mod chrome;
mod detail;
mod findings;
mod help;
mod locks;
mod memory;
mod output;
mod profile;
mod requests;
mod tasks;
mod text;
mod threads;
mod time;
mod timeline;

use ratatui::buffer::Buffer;
use ratatui::style::Color;
use ratatui::widgets::Widget;
use text::Line;

use super::App;
use super::feed::Frame;
use super::state::{Overlay, Tab, Threads};

#[derive(Clone, Copy)]
struct Room {
    width: usize,
    height: usize,
}

impl Room {
    fn less(self, lines: usize) -> Self {
        Self { height: self.height.saturating_sub(lines), ..self }
    }
}

pub fn draw(app: &mut App, buffer: &mut Buffer) {
    let area = buffer.area;
    let screen = Room { width: area.width.into(), height: area.height.into() };
    let mut lines = chrome::header(app, screen);
    let room = screen.less(lines.len() + 1);
    let mut body = body(app, room);
    body.resize(room.height, Line::default());
    lines.extend(body);
    lines.push(chrome::footer(app, screen.width));
    for (line, row) in lines.iter().zip(area.rows()) {
        line.render(row, buffer);
    }
    if !app.has_color {
        for cell in &mut buffer.content {
            cell.fg = Color::Reset;
        }
    }
}

fn body(app: &mut App, room: Room) -> Vec<Line> {
    let page = match (app.overlay, app.tab) {
        (Some(Overlay::Help), _) => help::page(app.origin, room.width),
        (Some(Overlay::Detail(serial)), _) => detail::page(app, serial, room.width),
        (None, Tab::Memory) => memory::page(&app.frame.snapshot, room.width),
        (None, Tab::Profile) => {
            [time::page, profile::page].map(|page| page(&app.frame.snapshot, room.width)).concat()
        }
        (None, Tab::Requests) => requests::page(&app.frame.snapshot, room.width),
        (None, Tab::Findings) => findings::page(&app.frame, room.width),
        (None, Tab::Threads) => return overview(app, room),
        (None, Tab::Timeline) => return timeline::lines(app, room, None),
        (None, Tab::Locks) => return locks::lines(&app.frame.snapshot, &mut app.scroll, room),
        (None, Tab::Tasks) => {
            return tasks::lines(
                &app.frame,
                &app.threads.arrangement.threads,
                &mut app.tasks,
                room,
            );
        }
        (None, Tab::Output) => return output::lines(app, room),
    };
    page[app.scroll.page(page.len(), room.height)].to_vec()
}

/// The table, and where there is room the same rows' lanes beneath it.
fn overview(app: &mut App, room: Room) -> Vec<Line> {
    const FEWEST_ROWS: usize = 4;
    let shared = room.height.saturating_sub(1 + timeline::brief_overhead(&app.frame, room)) / 2;
    let has_lanes = shared >= FEWEST_ROWS.min(app.threads.rows.len()).max(1);
    let rows = if has_lanes { shared } else { room.height.saturating_sub(1) };
    let shown = app.threads.scroll.list(app.threads.rows.len(), rows);
    let mut lines = threads::table(&app.frame, &app.threads, shown.clone(), Some(room.width));
    if has_lanes {
        lines.extend(timeline::lines(app, room, Some(shown)));
    }
    lines
}

/// One table of `--batch`, with every column and nothing cut.
pub fn plain(frame: &Frame, threads: &Threads) -> Vec<Line> {
    let mut lines = chrome::plain_header(frame);
    lines.extend(threads::table(frame, threads, 0..threads.rows.len(), None));
    lines
}
