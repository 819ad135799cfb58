//! Divides a busy replica among tenants: slots by their weights, and prompt tokens by what each has had.

use std::collections::HashMap;

/// The weighted tokens by which a tenant that has been quiet may go ahead of the others. It covers an
/// ordinary prompt, and is all that anyone can save up.
const HEAD_START: f64 = 4096.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Tenant {
    pub id: u64,
    /// 0 counts as 1.
    pub weight: u32,
}

impl Tenant {
    fn weighted(self, amount: usize) -> f64 {
        amount as f64 / f64::from(self.weight.max(1))
    }
}

/// Counts each tenant's tokens, divided by its weight.
#[derive(Default)]
pub struct Service {
    /// Only those above the floor.
    served: HashMap<u64, f64>,
    floor: f64,
}

impl Service {
    pub fn of(&self, tenant: Tenant) -> f64 {
        self.served.get(&tenant.id).map_or(self.floor, |served| served.max(self.floor))
    }

    pub fn is_far_ahead(&self, tenant: Tenant, other: Tenant) -> bool {
        self.of(tenant) > self.of(other) + HEAD_START / 2.0
    }

    pub fn charge(&mut self, tenant: Tenant, tokens: usize) {
        let before = self.of(tenant);
        self.floor = self.floor.max(before - HEAD_START);
        if self.served.insert(tenant.id, before + tenant.weighted(tokens)).is_none() {
            self.served.retain(|_, served| *served > self.floor);
        }
    }
}

/// The slots that each tenant has now.
pub struct Occupancy(Vec<Holding>);

struct Holding {
    tenant: Tenant,
    slots: usize,
    /// The place of its last sequence among those that run.
    youngest: usize,
}

impl Occupancy {
    pub fn new(running: impl Iterator<Item = Tenant>) -> Self {
        let mut holdings = Vec::<Holding>::new();
        for (youngest, tenant) in running.enumerate() {
            match holdings.iter_mut().find(|holding| holding.tenant.id == tenant.id) {
                Some(holding) => *holding = Holding { tenant, slots: holding.slots + 1, youngest },
                None => holdings.push(Holding { tenant, slots: 1, youngest }),
            }
        }
        Self(holdings)
    }

    pub fn tenants(&self) -> impl Iterator<Item = Tenant> {
        self.0.iter().map(|holding| holding.tenant)
    }

    pub fn slots(&self, tenant: Tenant) -> usize {
        self.0.iter().find(|holding| holding.tenant.id == tenant.id).map_or(0, |holding| holding.slots)
    }

    pub fn weighted_slots(&self, tenant: Tenant) -> f64 {
        tenant.weighted(self.slots(tenant))
    }

    /// The youngest sequence of the tenant that has most. No tenant's only sequence is chosen.
    pub fn most_dispensable(&self) -> Option<usize> {
        self.largest().map(|holding| holding.youngest)
    }

    /// The sequence that is to make way for one of `tenant`, if that evens things out. The two can
    /// then not change places again.
    pub fn displaced_by(&self, tenant: Tenant) -> Option<usize> {
        let (own, other) = (self.slots(tenant), self.largest()?);
        (own == 0 || tenant.weighted(own + 1) <= other.tenant.weighted(other.slots - 1))
            .then_some(other.youngest)
    }

    fn largest(&self) -> Option<&Holding> {
        let after_losing_one = |holding: &Holding| holding.tenant.weighted(holding.slots - 1);
        let several = self.0.iter().filter(|holding| holding.slots > 1);
        several.max_by(|a, b| after_losing_one(a).total_cmp(&after_losing_one(b)))
    }
}
