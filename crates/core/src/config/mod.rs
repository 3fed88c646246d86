//! A job's validated settings, with every default filled in. The custom resources are converted to these.

pub mod expression;
pub mod path;
pub mod plan;
pub mod route_by;
pub mod routing;
pub mod rows;
pub mod schema;
pub mod security;
pub mod select;
pub mod values;
pub mod writer_schema;
