//! Encodes a message for a [`Table`], and does the I/O that the encoder asks for on the way.

#![expect(
    clippy::inline_always,
    reason = "these run for every message, where a call costs more than their work"
)]

use std::sync::PoisonError;

use routineload_core::{
    Fault, Reason,
    config::{plan::Destination, writer_schema::SchemaId},
    fault::Detail,
    topic::Record,
};
use routineload_format::{EncodeError, Encoder, Observation, Prerequisite, StreamSample};
use tokio::runtime::Handle;

use super::{
    job::redriven_record,
    lookback::Lookback,
    table::{MessageError, Schema, Table},
};

impl Table {
    /// [`Encoder::encode`], after fetching whatever schema or earlier messages it needs. Call it on a blocking thread.
    #[inline(always)]
    pub fn encode(
        &self,
        encoder: &mut Encoder,
        record: &Record<'_>,
        out: &mut Vec<u8>,
    ) -> Result<u32, MessageError> {
        let Some(selection) = &self.job.redrive else {
            return self.encode_message(encoder, &self.job.plan.source.topic, record, out);
        };
        if !selection
            .records
            .contains(&(record.partition, record.offset))
        {
            return Ok(0);
        }
        let dead_letter = redriven_record(record).map_err(MessageError::Fault)?;
        self.encode_message(
            encoder,
            &dead_letter.topic,
            &dead_letter.message.as_record(),
            out,
        )
    }

    #[inline(always)]
    fn encode_message(
        &self,
        encoder: &mut Encoder,
        topic: &str,
        record: &Record<'_>,
        out: &mut Vec<u8>,
    ) -> Result<u32, MessageError> {
        loop {
            let outcome = encoder.encode(record, out);
            if !encoder.observations().is_empty() {
                self.record_findings(encoder, record);
            }
            match outcome {
                Ok(_) if encoder.take_new_layout() => {
                    return Err(MessageError::Fault(Fault::new(
                        Reason::TransactionAborted,
                        "the rows need another list of fields for the table's AUTO_INCREMENT column",
                    )));
                }
                Ok(rows) => return Ok(rows),
                Err(EncodeError::BadRow(reason)) => return Err(MessageError::BadRow(reason)),
                Err(EncodeError::Halt(fault)) => {
                    return Err(halt(record, &fault, &self.job.plan.destination));
                }
                Err(EncodeError::NeedsTableChange(source)) => {
                    return Err(MessageError::NeedsTableChange(source));
                }
                Err(EncodeError::Needs(prerequisite)) => {
                    self.supply_prerequisite(prerequisite, encoder, record)?;
                }
                Err(EncodeError::NeedsSchema(id)) => self
                    .fetch_schema(encoder, id, topic, record)
                    .map_err(MessageError::Fault)?,
            }
        }
    }

    #[cold]
    fn record_findings(&self, encoder: &Encoder, record: &Record<'_>) {
        for observation in encoder.observations() {
            match observation {
                Observation::UnknownField(name) => {
                    self.job
                        .findings
                        .add_unknown_field(name, record.partition, record.offset);
                }
                Observation::Warning(warning) => self.job.findings.warn(warning),
                Observation::ChangeEvent(_) => {}
            }
        }
    }

    #[cold]
    fn supply_prerequisite(
        &self,
        prerequisite: Prerequisite,
        encoder: &mut Encoder,
        record: &Record<'_>,
    ) -> Result<(), MessageError> {
        let lookback = || Lookback::new(self, record.partition);
        match prerequisite {
            // The batch's messages are older than this reading, and so is any column made for them.
            Prerequisite::CurrentSchema => {
                self.forget_schema();
                let schema = Handle::current().block_on(self.schema());
                let schema = schema.map_err(MessageError::Fault)?;
                let was_missing = encoder.awaits_table() && encoder.confirm_table(None);
                if was_missing == (schema == Schema::Missing)
                    && encoder.confirm_table(schema.known())
                {
                    Ok(())
                } else {
                    Err(MessageError::TableChanged)
                }
            }
            // A redrive reads only dead letters, so the messages between them are not there to sample.
            Prerequisite::StreamSample if self.job.redrive.is_some() => {
                encoder.set_sample(&StreamSample::default());
                Ok(())
            }
            Prerequisite::EarlierMessages if self.job.redrive.is_some() => Ok(()),
            Prerequisite::StreamSample => {
                let _lock = self.sampling.lock().unwrap_or_else(PoisonError::into_inner);
                if !self.history.is_sampled() {
                    encoder.set_sample(
                        &lookback()
                            .and_then(Lookback::sample)
                            .map_err(MessageError::Fault)?,
                    );
                }
                Ok(())
            }
            Prerequisite::EarlierMessages => lookback()
                .and_then(|lookback| lookback.deletes_before(record.offset))
                .map_err(MessageError::Fault),
        }
    }

    #[cold]
    fn fetch_schema(
        &self,
        encoder: &mut Encoder,
        id: SchemaId,
        topic: &str,
        record: &Record<'_>,
    ) -> Result<(), Fault> {
        let registry =
            self.job.registry.as_ref().ok_or_else(|| {
                Fault::new(Reason::InvalidSpec, "the format needs a schema registry")
            })?;
        let schema = Handle::current().block_on(registry.fetch(id, topic, record))?;
        encoder.add_schema(id, schema);
        Ok(())
    }
}

#[cold]
fn halt(record: &Record<'_>, fault: &Fault, destination: &Destination) -> MessageError {
    let halt = fault.reworded(format_args!(
        "partition {} offset {} cannot be loaded: {}",
        record.partition, record.offset, fault.message
    ));
    MessageError::Halt(match (&fault.detail, fault.advice()) {
        (Detail::AlterClause(clause), Some(advice)) => halt.with_advice(format_args!(
            "{advice} The statement: ALTER TABLE {} {clause}",
            destination.sql_name()
        )),
        _ => halt,
    })
}
