//! Rows as Parquet. Every file has every column, so that many can be read as one table.

use std::{collections::HashMap, io::Write, sync::Arc};

use parquet::{
    basic::Compression,
    data_type::{BoolType, ByteArrayType, DataType, DoubleType, Int64Type},
    errors::ParquetError,
    file::{
        properties::WriterProperties,
        writer::{SerializedColumnWriter, SerializedFileWriter},
    },
    schema::parser::parse_message_type,
};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tapstone_core::Micros;

use super::rows::Rows;
use crate::Error;

/// The columns, as `name:type`. A column with no type is text.
const COLUMNS: &str = "type id time:time method url origin status:int outcome failure request_body response_body model api kind \
    streamed:bool input_tokens:int output_tokens:int finish_reason first_token_micros:int duration_micros:int omitted \
    erased:time replayed:bool session run until:time exchanges:int reason ledger seq:int record_hash \
    conversation previous client app user answered_model cached_input_tokens:int cache_write_tokens:int reasoning_tokens:int \
    cost_usd:double socket_calls:int warnings:json model_digest context_window:int gpu_percent:int waited_micros:int load_micros:int \
    prompt_micros:int generation_micros:int remote_host in_store:bool local:bool queued_behind:json cache_miss cache_lost_tokens:int \
    cache_lost_micros:int cache_lost_usd:double";
const TEXT_COLUMNS: &str = "messages:json text tool_calls:json";
/// The size of a row group, measured as the length of its rows in JSON.
const GROUP_BYTES: usize = 16 << 20;

/// A row's cells by column. Each is kept as JSON text, since a parsed list of messages would take many times its size.
type Cells = HashMap<String, Box<RawValue>>;

fn parse<T: DeserializeOwned>(cell: Option<&str>) -> Option<T> {
    serde_json::from_str(cell?).ok()
}

pub(crate) fn write(out: &mut (dyn Write + Send), with_text: bool, rows: Rows<'_>) -> Result<(), Error> {
    let failed = |error: ParquetError| Error::Refused(format!("cannot write Parquet: {error}"));
    let columns = COLUMNS.split(' ').chain(TEXT_COLUMNS.split(' ').filter(|_| with_text));
    let columns: Vec<(&str, &str)> = columns.map(|column| column.split_once(':').unwrap_or((column, "text"))).collect();
    let declare = |(name, kind): &(&str, &str)| match *kind {
        "int" => format!("optional int64 {name};"),
        "time" => format!("optional int64 {name} (TIMESTAMP(MICROS,true));"),
        "double" => format!("optional double {name};"),
        "bool" => format!("optional boolean {name};"),
        "json" => format!("optional binary {name} (JSON);"),
        _ => format!("optional binary {name} (STRING);"),
    };
    let schema = parse_message_type(&format!("message row {{ {} }}", columns.iter().map(declare).collect::<String>()))
        .map_err(failed)?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut file = SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties)).map_err(failed)?;
    let mut group = Vec::new();
    let mut bytes = 0;
    for row in rows {
        let unwritable = |error: serde_json::Error| failed(ParquetError::External(error.into()));
        let json = row?.to_json().map_err(unwritable)?;
        bytes += json.len();
        group.push(serde_json::from_str(&json).map_err(unwritable)?);
        if bytes >= GROUP_BYTES {
            bytes = 0;
            write_group(&mut file, &columns, &std::mem::take(&mut group)).map_err(failed)?;
        }
    }
    if !group.is_empty() {
        write_group(&mut file, &columns, &group).map_err(failed)?;
    }
    file.close().map(drop).map_err(failed)
}

fn write_group(
    file: &mut SerializedFileWriter<impl Write + Send>,
    columns: &[(&str, &str)],
    rows: &[Cells],
) -> Result<(), ParquetError> {
    let mut group = file.next_row_group()?;
    for (name, kind) in columns {
        let Some(mut column) = group.next_column()? else { break };
        let cells = rows.iter().map(|row| row.get(*name).map(|cell| cell.get()).filter(|&cell| cell != "null"));
        match *kind {
            "int" => fill::<Int64Type>(&mut column, cells.map(parse)),
            "time" => fill::<Int64Type>(&mut column, cells.map(|cell| Some(parse::<Micros>(cell)?.0))),
            "double" => fill::<DoubleType>(&mut column, cells.map(parse)),
            "bool" => fill::<BoolType>(&mut column, cells.map(parse)),
            "json" => fill::<ByteArrayType>(&mut column, cells.map(|cell| cell.map(Into::into))),
            _ => fill::<ByteArrayType>(&mut column, cells.map(|cell| Some(parse::<String>(cell)?.into_bytes().into()))),
        }?;
        column.close()?;
    }
    group.close().map(drop)
}

fn fill<T: DataType>(
    column: &mut SerializedColumnWriter<'_>,
    cells: impl Iterator<Item = Option<T::T>>,
) -> Result<usize, ParquetError> {
    let (is_present, cells): (Vec<i16>, Vec<_>) = cells.map(|cell| (i16::from(cell.is_some()), cell)).unzip();
    column.typed::<T>().write_batch(&Vec::from_iter(cells.into_iter().flatten()), Some(&is_present), None)
}
