//! A Rego module with its settings, and the memory that its evaluations start from.

use std::sync::Arc;
use std::time::Duration;

use wasmgate_kubernetes::review::Request;

use super::abi::{self, Context};
use super::inventory::{Change, Objects};
use super::mode::Mode;
use super::shared_review::{OpenInput, Sharing};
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
    /// We compiled it, so all that runs before its rules is OPA's own code.
    pub(super) is_from_source: bool,
    /// Why there is no image, if there is none.
    pub(super) cold: Option<String>,
}

/// The document that Rego calls `data`.
pub(super) enum Data {
    Parsed {
        image: Box<Image>,
        context: Context,
        warm: bool,
        sharing: Option<Sharing>,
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
        let input = match (&self.mode, objects) {
            (Mode::Gatekeeper { parameters, .. }, None) if self.is_from_source => {
                Some(OpenInput::new(&mut guest, context, parameters).await?)
            }
            _ => None,
        };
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
        let Ok(image) = image.claimed(&self.setup) else {
            return Ok(Data::Text(json));
        };
        let sharing = match input {
            Some(input) => Sharing::of(self, (&image, input), allowance).await?,
            None => None,
        };
        Ok(Data::Parsed {
            image: Box::new(image),
            context,
            warm,
            sharing,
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
        let shared = match data {
            Data::Parsed {
                image,
                sharing: Some(sharing),
                ..
            } => {
                let tree = sharing.tree((self, image), request, allowance).await?;
                Some(sharing).zip(tree)
            }
            _ => None,
        };
        let (mut guest, mut context) = match data {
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
        let results = async {
            match shared {
                Some((sharing, tree)) => context = sharing.put(&mut guest, tree).await?,
                None => abi::set_input(&mut guest, context, input).await?,
            }
            abi::evaluate(&mut guest, &self.builtins, context).await
        };
        let results = results.await;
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
