//! Admission requests and responses as they travel.

mod finalizers;
mod request;
mod response;

pub use request::{
    Envelope, GroupVersionKind, GroupVersionResource, MAX_DEPTH, Request, RequestError,
};
pub use response::{AdmissionResponse, Cause, Details, Status};
