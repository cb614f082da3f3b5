//! Internal to Taskweft: dependency tracker, worker pool and sync map.
