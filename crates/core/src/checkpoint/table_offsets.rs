//! The offsets of the tables that one partition's messages are routed to.
//!
//! A marker holds 4,096 bytes, and a partition may feed thousands of tables. So it lists only the
//! tables that have an open batch or have fallen behind, and gives all others a *shared* offset. Tables
//! take their turns in the order of their keys, so one key says which of them have had theirs.
//!
//! The committed Kafka offset is the lowest offset of any table. So lag tools and retention warnings
//! see the table that is furthest behind.

use std::ops::Range;

use super::marker::{
    BudgetUsed, Marker, Pending, StoredRoutes, TableCheckpoint, TableOffsets, TableProgress,
};
use crate::{Fault, Offset, Partition, Reason, TableKey, topic::CommittedOffset};

/// How many tables' error budgets a marker of at most `limit` bytes keeps: 8 by Kafka's default.
pub fn max_budgets(limit: usize) -> usize {
    (limit / 512).clamp(1, 8)
}

/// The most that a listed table takes of a marker, without its batches.
pub fn listed_bytes(key: &TableKey) -> usize {
    key.stored_len() + r#""":{"offset":1234567890123456},"#.len()
}

impl TableCheckpoint {
    pub fn at(offset: Offset) -> Self {
        Self {
            offset,
            ..Self::default()
        }
    }

    /// The labels of the table's unfinished batches.
    pub fn labels(&self) -> impl Iterator<Item = &String> {
        let pending = self.pending.iter().map(|pending| &pending.label);
        self.open.iter().chain(pending)
    }

    /// Whether the offset is all that there is to know.
    pub fn is_resolved(&self) -> bool {
        self.labels().next().is_none() && self.move_to.is_none()
    }

    /// Moves the table for a replay: at once, or after its pending batch has been resolved.
    fn move_to(&mut self, target: Offset) {
        self.move_to = self.pending.as_ref().map(|_| target);
        if self.pending.is_none() {
            self.offset = target;
        }
    }
}

impl TableProgress {
    /// The offset that the table has unless it is listed.
    pub fn shared_offset(&self, key: &TableKey) -> Offset {
        let covering = self.through.iter().find(|(last, _)| key <= last);
        covering.map_or(self.position, |&(_, offset)| offset.max(self.position))
    }

    /// The first offset that is not loaded into this table.
    pub fn offset_of(&self, key: &TableKey) -> Offset {
        let listed = self.listed.get(key);
        listed.map_or_else(|| self.shared_offset(key), |listed| listed.offset)
    }

    pub fn lowest(&self) -> Offset {
        let listed = self.listed.values().map(|listed| listed.offset);
        listed.fold(self.position, Offset::min)
    }

    pub fn highest(&self) -> Offset {
        let listed = self.listed.values().map(|listed| listed.offset);
        let through = self.through.iter().map(|&(_, offset)| offset);
        listed.chain(through).fold(self.position, Offset::max)
    }

    /// Whether all tables are at `position`, which then holds under any routes.
    pub fn is_even(&self) -> bool {
        self.through.is_empty() && self.listed.is_empty()
    }

    /// Raises the shared offset of the tables up to `last`. Each of them that has messages below `end`
    /// still to load must be listed by now.
    pub fn advance_through(&mut self, last: &TableKey, end: Offset) {
        if self.shared_offset(last) < end {
            self.through
                .retain(|(key, offset)| key > last || *offset > end);
            let index = self.through.partition_point(|(key, _)| key < last);
            self.through.insert(index, (last.clone(), end));
        }
    }

    /// Moves the position, and drops what it makes redundant.
    pub fn set_position(&mut self, position: Offset) {
        self.position = position;
        self.through.retain(|&(_, offset)| offset > position);
    }

    /// Whether a listed table's entry says no more than its shared offset does.
    pub fn is_redundant(&self, key: &TableKey) -> bool {
        let listed = self.listed.get(key);
        listed.is_some_and(|at| at.is_resolved() && at.offset == self.shared_offset(key))
    }

    fn drop_redundant(&mut self) {
        let listed = self.listed.keys();
        for key in listed
            .filter(|key| self.is_redundant(key))
            .cloned()
            .collect::<Vec<_>>()
        {
            self.listed.remove(&key);
        }
    }

    /// Lowers every offset that lies above `end`.
    fn truncate(&mut self, end: Offset) {
        let offsets = self.through.iter_mut().map(|(_, offset)| offset);
        let listed = self.listed.values_mut().map(|listed| &mut listed.offset);
        for offset in offsets.chain(listed) {
            *offset = end.min(*offset);
        }
        self.set_position(self.position.min(end));
    }
}

impl TableOffsets {
    /// Takes the tables' offsets out of a marker that was stored with the committed offset `offset`.
    pub fn take(offset: Offset, marker: &mut Marker) -> Self {
        marker
            .tables
            .take()
            .map_or_else(|| Self::at(offset), |tables| *tables)
    }

    /// All tables at one offset.
    pub fn at(position: Offset) -> Self {
        let mut tables = Self::default();
        tables.progress.position = position;
        tables
    }

    /// Returns the offset to commit, with `marker` and these offsets as its metadata.
    pub fn store(mut self, mut marker: Marker) -> CommittedOffset {
        self.drop_passed();
        let progress = &mut self.progress;
        progress.drop_redundant();
        if progress.is_even() {
            progress.routes = None;
        }
        let lowest = progress.lowest();
        marker.tables = (self != Self::at(lowest)).then(|| self.into());
        marker.at(lowest)
    }

    /// Drops the progress under earlier routes that every table has passed.
    pub fn drop_passed(&mut self) {
        let lowest = self.progress.lowest();
        self.earlier.retain(|earlier| earlier.highest() > lowest);
    }

    /// Whether the offsets were stored under other routes than `current`.
    pub fn has_other_routes(&self, current: &StoredRoutes) -> bool {
        let stored = self.progress.routes.as_ref();
        // The list is left out of a small marker, so only the digests are compared.
        stored.is_some_and(|stored| stored.by != current.by || stored.digest != current.digest)
    }

    /// Checks that a loader with the routes `current` can tell which messages have been loaded.
    pub fn check_routes(&self, partition: Partition, current: &StoredRoutes) -> Result<(), Fault> {
        let edited = Some(&self.progress).filter(|_| self.has_other_routes(current));
        let versions = self.earlier.iter().chain(edited);
        let checked = versions
            .filter_map(|progress| progress.routes.as_ref())
            .try_for_each(|routes| routes.check_usable(current));
        checked.map_err(|why| self.routing_changed(partition, &why))
    }

    /// The fault for an edit that cannot be followed. `why` names the edit.
    pub fn routing_changed(&self, partition: Partition, why: &str) -> Fault {
        let mut listed = self.progress.listed.iter();
        let behind = listed.find(|(_, at)| at.offset == self.progress.lowest());
        let which = behind.map_or("some tables".into(), |(key, _)| format!("table {key}"));
        let message = format_args!(
            "{why} while partition {partition} had {which} behind the others, so rows could be lost or doubled"
        );
        Fault::new(Reason::RoutingChanged, message)
    }

    /// Continues under the routes `current`. If they are new, every table goes back to the lowest
    /// offset, and `earlier` says which messages to pass over. All batches must be resolved by then.
    pub fn adopt_routes(&mut self, current: &StoredRoutes) {
        if self.has_other_routes(current) {
            self.progress.drop_redundant();
            let restart = Self::at(self.progress.lowest()).progress;
            self.earlier
                .push(std::mem::replace(&mut self.progress, restart));
            self.drop_passed();
        }
        self.progress.routes = Some(current.clone());
    }

    /// Continues at `position` after the log was truncated. The offsets above it now hold other
    /// messages. All batches must be resolved by then.
    pub fn resume_at(&mut self, position: Offset) {
        for progress in self.earlier.iter_mut().chain([&mut self.progress]) {
            progress.truncate(position);
        }
        self.progress.set_position(position);
    }

    /// Moves every table for a replay.
    pub fn move_all(&mut self, target: Offset, current: &StoredRoutes) {
        let progress = &mut self.progress;
        progress.through.clear();
        progress.position = target;
        for listed in progress.listed.values_mut() {
            listed.move_to(target);
        }
        progress.routes = Some(current.clone());
        self.earlier.clear();
        self.budgets.clear();
    }

    /// Moves one table for a replay. The offsets must be those of the routes `current`.
    pub fn move_table(&mut self, key: &TableKey, target: Offset, current: &StoredRoutes) {
        let listed = self.progress.listed.entry(key.clone());
        listed.or_default().move_to(target);
        self.progress.routes = Some(current.clone());
        self.budgets.remove(&key.digest());
    }

    /// From the lowest offset that one of `keys` has yet to read, to the highest that any table may have loaded.
    /// No keys stand for all tables.
    pub fn span(&self, keys: &[TableKey]) -> Range<Offset> {
        let progress = &self.progress;
        let listed = progress.listed.iter();
        let moves = listed.filter(|(key, _)| keys.is_empty() || keys.contains(key));
        let lowest = keys.iter().map(|key| progress.offset_of(key)).min();
        let lowest = moves
            .filter_map(|(_, listed)| listed.move_to)
            .fold(lowest.unwrap_or(progress.lowest()), Offset::min);
        let highest = (self.earlier.iter().map(TableProgress::highest))
            .chain(self.pending().map(|pending| pending.end))
            .fold(progress.highest(), Offset::max);
        lowest..highest
    }

    pub fn pending(&self) -> impl Iterator<Item = &Pending> {
        let listed = self.progress.listed.values();
        listed.filter_map(|listed| listed.pending.as_ref())
    }

    pub fn budget_used(&self, key: &TableKey) -> BudgetUsed {
        let used = self.budgets.get(&key.digest());
        used.copied().unwrap_or_default()
    }

    /// Records a table's error budget. Beyond `most` of them, the least used is forgotten.
    pub fn set_budget_used(&mut self, key: &TableKey, used: BudgetUsed, most: usize) {
        if used.is_zero() {
            return;
        }
        self.budgets.insert(key.digest(), used);
        while self.budgets.len() > most
            && let Some((least, _)) = self.budgets.iter().min_by_key(|(_, u)| (u.level, u.at))
        {
            self.budgets.remove(&least.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        checkpoint::stored_routes::EarlierRoutes,
        config::{
            route_by::RouteBy,
            routing::{Route, Routing},
            rows::RowPlan,
        },
    };

    fn key(table: &str) -> TableKey {
        TableKey::new(table, None)
    }

    fn routes(by: RouteBy, pattern: &str, table: &str) -> StoredRoutes {
        let routing = Routing {
            by: Some(by),
            routes: vec![Route {
                pattern: pattern.parse().unwrap(),
                table: Some(table.into()),
                rows: None,
            }],
            ignores_unrouted: false,
        };
        StoredRoutes::new(&routing, &RowPlan::default())
    }

    #[test]
    fn a_small_marker_leaves_out_the_list_of_routes_which_is_no_edit() {
        let whole = routes(RouteBy::Key, &"a".repeat(300), "t");
        assert_eq!(whole.clone().within(4096), whole);
        let small = whole.clone().within(1024);
        assert!(small.list.is_empty() && !whole.list.is_empty());
        let mut tables = TableOffsets::at(10);
        tables.adopt_routes(&whole);
        assert!(!tables.has_other_routes(&small));
        assert!(tables.has_other_routes(&routes(RouteBy::Key, &"b".repeat(300), "t").within(1024)));
    }

    /// Tables up to `c` are at 20 and the later ones at 10, but for `b` at 5.
    fn uneven() -> TableOffsets {
        let mut tables = TableOffsets::at(10);
        tables.adopt_routes(&routes(RouteBy::Key, r"(\w)", "$1"));
        tables.progress.advance_through(&key("c"), 20);
        tables
            .progress
            .listed
            .insert(key("b"), TableCheckpoint::at(5));
        tables
    }

    fn offsets(tables: &TableOffsets) -> [Offset; 5] {
        ["a", "b", "c", "d", "e"].map(|table| tables.progress.offset_of(&key(table)))
    }

    fn blank() -> Marker {
        Marker::new("t/d/".into(), None, 1)
    }

    #[test]
    fn an_interrupted_read_keeps_its_offsets_when_a_shorter_one_follows() {
        let mut tables = uneven();
        tables.progress.advance_through(&key("a"), 15);
        tables.progress.advance_through(&key("d"), 15);
        assert_eq!(offsets(&tables), [20, 5, 20, 15, 10]);
        tables.progress.advance_through(&key("d"), 20);
        assert_eq!(tables.progress.through, [(key("d"), 20)]);
    }

    /// Stored in users' consumer groups: this text must always be readable.
    #[test]
    fn the_committed_offset_is_the_lowest_and_the_marker_keeps_its_format() {
        let stored = uneven().store(blank());
        let text = concat!(
            r#"{"routineload":2,"destination":"t/d/","partitions":1,"tables":{"progress":{"position":10,"#,
            r#""through":[["c",20]],"listed":{"b":{"offset":5}},"routes":{"by":"12215567cb89de36","#,
            r#""digest":"6927b54f09428005","list":[["%28%5Cw%29","%241",false]]}}}}"#
        );
        assert_eq!((stored.offset, stored.metadata.as_str()), (5, text));
        let mut marker = Marker::read(0.into(), &stored).unwrap().unwrap();
        assert_eq!(TableOffsets::take(5, &mut marker), uneven());
    }

    #[test]
    fn tables_at_one_offset_need_only_version_1() {
        let mut tables = uneven();
        tables.progress.set_position(20);
        tables
            .progress
            .listed
            .insert(key("b"), TableCheckpoint::at(20));
        assert_eq!(tables.store(blank()), blank().at(20));
    }

    #[test]
    fn after_an_edit_the_earlier_routes_say_which_messages_are_loaded() {
        let mut tables = uneven();
        let edited = routes(RouteBy::Key, ".*", "all");
        assert_eq!(tables.check_routes(0.into(), &edited), Ok(()));
        tables.adopt_routes(&edited);
        assert_eq!(offsets(&tables), [5; 5]);
        let earlier = EarlierRoutes::new(&tables.earlier).unwrap();
        let first_new = |value| (0..99).find(|&offset| !earlier.covers(value, offset));
        let values = [Some("a"), Some("b"), Some("d"), Some("no route"), None];
        assert_eq!(values.map(first_new), [20, 5, 10, 10, 10].map(Some));
    }

    #[test]
    fn an_edit_is_refused_if_the_earlier_routes_cannot_be_applied() {
        let other_value = routes(RouteBy::Prefix, r"(\w)", "$1");
        let fault = uneven().check_routes(0.into(), &other_value).unwrap_err();
        assert!(fault.message.contains("had table b behind"), "{fault}");

        let mut tables = uneven();
        let long = routes(RouteBy::Key, &"a".repeat(900), "a");
        tables.progress.routes = Some(long.clone());
        assert_eq!(tables.check_routes(0.into(), &long), Ok(()));
        let refused = tables.check_routes(0.into(), &routes(RouteBy::Key, "a", "a"));
        assert_eq!(refused.unwrap_err().reason, Reason::RoutingChanged);
    }

    #[test]
    fn after_a_truncation_no_table_stays_beyond_the_reused_offsets() {
        let mut tables = uneven();
        tables.resume_at(8);
        assert_eq!(offsets(&tables), [8, 5, 8, 8, 8]);
    }
}
