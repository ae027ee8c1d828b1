//! A Rego module with its settings, and the memory that its evaluations start from.

use std::sync::Arc;
use std::time::Duration;

use wasmgate_kubernetes::review::Request;

use super::abi::{self, Context};
use super::inventory::{Change, Objects};
use super::mode::Mode;
use super::warm::warm_up;
use crate::guest::{Fault, Guest, Setup};
use crate::module::Image;
use crate::sandbox::Allowance;

/// For making an image, which is not the guest's work.
const BUILD_LIMIT: Duration = Duration::from_secs(30);

pub(super) struct Module {
    pub(super) setup: Setup,
    pub(super) mode: Mode,
    pub(super) builtins: abi::Builtins,
    /// Why there is no image, if there is none.
    pub(super) cold: Option<String>,
}

/// The document that Rego calls `data`.
pub(super) enum Data {
    Parsed {
        image: Image,
        context: Context,
        warm: bool,
    },
    Text(String),
}

impl Module {
    pub(super) async fn prepare(
        &self,
        objects: Option<&Objects>,
        allowance: &Arc<Allowance>,
    ) -> Result<Data, Fault> {
        let json = self.mode.data(objects);
        if self.cold.is_some() {
            return Ok(Data::Text(json));
        }
        let (mut guest, context) = parse(&self.setup, &json, allowance).await?;
        let Some(snapshot) = guest.snapshot().await else {
            return Ok(Data::Text(json));
        };
        drop(guest);
        // Requests wait for an inventory's image, and a warm-up might walk all of it many times.
        let warmed = match objects {
            None => warm_up(self, &snapshot, context, allowance).await,
            Some(_) => None,
        };
        let warm = warmed.is_some();
        allowance.renew(BUILD_LIMIT);
        let (image, _) = Image::build(&self.setup, warmed.unwrap_or(snapshot)).await?;
        Ok(match image.claimed(&self.setup) {
            Ok(image) => Data::Parsed {
                image,
                context,
                warm,
            },
            Err(_) => Data::Text(json),
        })
    }

    pub(super) fn takes_changes(&self) -> bool {
        self.cold.is_none() && abi::can_change_data(&self.setup.module.code)
    }

    /// The result set as JSON, and whether the clock was read.
    pub(super) async fn run(
        &self,
        data: &Data,
        changes: &[Change],
        request: &Request,
        input: &[&str],
        allowance: &Arc<Allowance>,
    ) -> Result<(Vec<u8>, bool), Fault> {
        let (mut guest, context) = match data {
            Data::Parsed { image, context, .. } => (
                Guest::new(&self.setup, Some(image), allowance).await?,
                *context,
            ),
            Data::Text(json) => parse(&self.setup, json, allowance).await?,
        };
        guest.store.data_mut().be_discreet_about(request);
        guest.store.data_mut().rego.is_lenient = self.mode.constraint().is_some();
        for change in changes {
            abi::change_data(&mut guest, context, change).await?;
        }
        let results = abi::evaluate(&mut guest, &self.builtins, context, input).await;
        guest.has_failed = results.is_err();
        Ok((results?, guest.store.data().observed.outside_data))
    }
}

async fn parse(
    setup: &Setup,
    json: &str,
    allowance: &Arc<Allowance>,
) -> Result<(Guest, Context), Fault> {
    let mut guest = Guest::new(setup, None, allowance).await?;
    let context = abi::set_data(&mut guest, json).await?;
    Ok((guest, context))
}
