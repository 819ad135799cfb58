//! Membership and cache advertisement, over etcd or an embedded store.
