//! All that follows from a log's committed records.

use std::sync::Arc;

use fairtail_log::{Damage, Kind, Millis, Position, RaftConfig, Record};
use fairtail_machine::Machine;
use fairtail_tier::{Edit, LogView};
use prost::Message;

use crate::maintenance::Maintenance;
use crate::message::check_members;

pub(crate) struct Applied<M> {
    pub machine: M,
    pub view: Arc<LogView>,
    pub maintenance: Maintenance,
    pub members: RaftConfig,
    pub end: Position,
}

impl<M: Machine> Applied<M> {
    pub(crate) fn apply(&mut self, record: &Record, now: Millis) -> Result<(), Damage> {
        let restarts_wait = record.kind == Kind::Manifest
            || (record.kind == Kind::Seal && !self.view.has_unstored());
        if restarts_wait && self.machine.is_backdating() {
            self.view.restart_upload_wait(now);
        }
        // Readers see a record before its writer is answered.
        self.view.commit(record);
        match record.kind {
            Kind::Command => self.machine.apply(record, now)?,
            Kind::Manifest => self.view.edit(&Edit::decode(record.command.clone())?),
            Kind::Members => {
                let members = RaftConfig::decode(&record.command[..])?;
                check_members(&members)?;
                // A snapshot can have later members than the records that follow it.
                if members.version > self.members.version {
                    self.members = members;
                }
            }
            Kind::Empty | Kind::Seal => {}
        }
        self.maintenance.note_applied(record, &mut self.machine, now);
        self.end = record.end();
        Ok(())
    }
}
