//! What Kyverno adds to Kubernetes' CEL policies, for its dialect and its guest alike.
//!
//! The dialect turns a resource into [`Settings`], and the guest compiles those into [`Rules`]:
//! the policy, its copies for Pod controllers ([`autogen`]) and its exceptions. Their expressions
//! have the functions in `library`, and an ImageValidatingPolicy has `images` too. Nothing here does I/O.

#![warn(missing_docs)]

pub mod autogen;
mod images;
mod library;
mod rules;

pub use images::{IMAGE_FIELDS, ImageJudgement, ImageRules};
pub use library::Needs;
pub use rules::{Exception, Leave, Rules, Settings};
