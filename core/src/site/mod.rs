//! Sites: the places that calls are made from. They are interned, so that a hook handles no text.
//!
//! A site with the shapes that it was called with is a site too, and becomes a row of the report.

mod cache;
mod data;
mod details;
mod map;
mod shapes;
mod table;

pub use cache::ShapeCache;
pub use data::{Site, SiteData, SiteId, SiteInfo, TensorUse};
pub use details::{CallDetails, TensorList, common_layer};
pub use map::SiteMap;
pub use shapes::{ShapeRange, Shapes, TensorType};
pub use table::Sites;
