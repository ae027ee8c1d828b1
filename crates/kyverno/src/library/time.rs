//! `time`.

use time::OffsetDateTime;
use wasmgate_cel::{CLOCK, ClusterReader, Data, Extension, Failure};

use super::{Outcome, failure, function};

/// Go counts from the year 1, which shows in steps that do not divide a day.
const BEFORE_1970: i128 = 62_135_596_800 * 1_000_000_000;

pub(super) const FUNCTIONS: &[Extension] = &[
    CLOCK,
    function("time.truncate", "(timestamp,duration)timestamp", truncate),
    function("time.toCron", "(timestamp)string", to_cron),
];

fn truncate(args: &[Data], _: &dyn ClusterReader) -> Outcome {
    match *args {
        [Data::Timestamp(at), Data::Duration(step)] => Ok(Data::Timestamp(
            at - (at + BEFORE_1970).rem_euclid(step.max(1).into()),
        )),
        _ => Err(Failure::NoOverload),
    }
}

fn to_cron(args: &[Data], _: &dyn ClusterReader) -> Outcome {
    let [Data::Timestamp(at)] = *args else {
        return Err(Failure::NoOverload);
    };
    let at = OffsetDateTime::from_unix_timestamp_nanos(at).map_err(failure)?;
    let fields = [
        at.minute(),
        at.hour(),
        at.day(),
        at.month().into(),
        at.weekday().number_days_from_sunday(),
    ];
    Ok(fields.map(|it| it.to_string()).join(" ").into())
}
