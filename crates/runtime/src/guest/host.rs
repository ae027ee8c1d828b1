//! A guest's call to a host capability, the same under waPC and WASI.

use wasmgate_kubernetes::text;
use wasmgate_policy::capability::{GET_SCHEMA, PATHS};
use wasmgate_policy::host::HostError;
use wasmgate_policy::verdict::Lookups;
use wasmtime::Caller;

use super::state::view;
use super::{Fault, State};
use crate::HostCall;
use crate::sandbox::lanes::{self, BULKY};

/// Pointer and length of the binding, the namespace, the operation and the payload.
pub(super) type Arguments = (u32, u32, u32, u32, u32, u32, u32, u32);

/// The reply or the error text for the guest. The outer error ends the evaluation.
pub(super) async fn call(
    caller: &mut Caller<'_, State>,
    arguments: Arguments,
) -> Result<Result<Vec<u8>, String>, Fault> {
    if arguments.7 as usize > BULKY {
        lanes::pause().await;
    }
    let (memory, state) = view(caller)?;
    let name = |at, length| {
        let bytes = memory.get(at, length)?;
        Ok::<_, Fault>(String::from_utf8_lossy(&bytes[..bytes.len().min(256)]))
    };
    let binding = name(arguments.0, arguments.1)?;
    let namespace = name(arguments.2, arguments.3)?;
    let operation = name(arguments.4, arguments.5)?;
    let payload = memory.get(arguments.6, arguments.7)?;
    super::state::check_output(payload.len())?;

    let reply = answer(state, [&binding, &namespace, &operation], payload).await?;
    state.observed.lookups.add(match (&*namespace, &reply) {
        ("kubernetes", Err(error)) => error.into(),
        ("oci", Err(HostError::Unavailable(_))) => Lookups::RegistryDown,
        _ => Lookups::Answered,
    });
    Ok(reply.map_err(|error| error.to_string()))
}

async fn answer(
    state: &mut State,
    [binding, namespace, operation]: [&str; 3],
    payload: &[u8],
) -> Result<Result<Vec<u8>, HostError>, Fault> {
    let unknown = |what, name| Ok(Err(HostError::Invalid(format!("unknown {what}: {name}"))));
    if binding != "kubewarden" {
        return unknown("binding", binding);
    }
    if namespace == "tracing" {
        if operation != "log" {
            return unknown("operation", operation);
        }
        return state.log_event(payload).map(|()| Ok(Vec::new()));
    }

    let path = format!("{namespace}/{operation}");
    let client = state.client.clone();
    let Some(host) = &client.host else {
        let request = [path.as_bytes(), payload].concat();
        return Err(Fault::ReachedOutside {
            what: "made a host call",
            request,
        });
    };
    if !client.grants.capabilities.allows(&path) && path != GET_SCHEMA {
        let refusal =
            format!("Policy has not been granted access to the '{path}' host capability.");
        state.log(tracing::Level::ERROR, text::one_line(&refusal).as_bytes())?;
        let refusal = format!("{refusal} The violation has been reported.");
        return Ok(Err(HostError::NotGranted(refusal)));
    }
    state.observed.outside_data = true;
    let mut known = PATHS
        .iter()
        .chain([&GET_SCHEMA])
        .filter_map(|path| path.split_once('/'));
    if !known.clone().any(|(known, _)| known == namespace) {
        return unknown("namespace", namespace);
    }
    if !known.any(|known| known == (namespace, operation)) {
        return unknown("operation", operation);
    }
    let request = state.request.clone();
    let call = HostCall {
        request: request.as_deref(),
        namespace,
        operation,
        payload,
        grants: &client.grants,
        deadline: Some(state.allowance().deadline()),
        holder: state.allowance().holder,
    };
    let answer = host.call(call).await;
    if client.may_mutate {
        state.observed.tape.note(call, &answer);
    }
    Ok(answer)
}
