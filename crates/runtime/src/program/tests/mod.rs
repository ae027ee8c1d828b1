mod baseline;
mod lookups;
