//! What the launched program has written, and the tracer's own messages.

use super::Room;
use super::text::*;
use crate::top::{App, Origin};

pub fn lines(app: &mut App, room: Room) -> Vec<Line> {
    let pane = app.link.pane();
    let title = match (pane.len(), app.origin) {
        (0, Origin::Launched) => return vec!["The program has written nothing.".into()],
        (0, _) => return vec!["Only a launched program's output comes here.".into()],
        _ if pane.dropped > 0 => format!("output, without its first {} lines", pane.dropped),
        _ => "output".into(),
    };
    let shown = app.scroll.page(pane.len(), room.less(1).height);
    let lines = shown.map(|index| clip(&pane.line(index), room.width).into());
    std::iter::once(rule(&title, room.width)).chain(lines).collect()
}
