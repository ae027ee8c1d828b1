//! Values that settings and objects hold as strings. They are parsed as settings are read.

mod glob;
mod image;
#[cfg(test)]
mod properties;
mod quantity;

pub use glob::Glob;
pub use image::{Image, ImagePattern};
pub use quantity::Quantity;
