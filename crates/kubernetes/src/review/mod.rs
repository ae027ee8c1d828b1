//! Admission requests and responses as they travel.

mod delivery;
mod draft;
mod finalizers;
mod request;
mod response;

pub use draft::Draft;
pub use request::{Envelope, GroupVersionKind, GroupVersionResource, Memo, Request, RequestError};
pub use response::{AdmissionResponse, Cause, Details, Status};
