//! `-Y`: who the ids in a call's arguments and result stand for.

use super::event::What;
use super::{Model, View, Who};
use crate::record::Tid;
use crate::syscall;

impl<V: View> Model<V> {
    /// Call just after an entry, and with its result just before the exit. A child that is being
    /// waited for has ended by the time that the call returns, so what the entry found is kept.
    pub(super) fn name_tasks(&mut self, tid: Tid, ret: Option<i64>) {
        let Some(task) = self.tasks.get(&tid) else { return };
        let Some(call) = &task.call else { return };
        let image = task.image.borrow();
        let who = |id| Some((id, self.who(image.futexes.namespace.translate(id))?));
        let named: Vec<(Tid, Who)> =
            syscall::task_ids(call.nr, call.args, ret).filter_map(who).collect();
        drop(image);
        let Some(call) = self.tasks.get_mut(&tid).and_then(|task| task.call.as_mut()) else {
            return;
        };
        call.tasks.extend(named);
        let held = call.ticket.and_then(|ticket| self.world.lookahead.held(ticket));
        if let Some(What::Call(held)) = held.map(|event| &mut event.what) {
            held.tasks.clone_from(&call.tasks);
        }
    }
}
