//! The routing rules that can be simulated: reprise's own, and five to compare it with.

mod own;
mod rivals;

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use reprise_control_plane::HashedPrompt;
use reprise_proto::Advertisement;

pub use own::Own;
pub use rivals::RivalRouter;

/// Requests and workers are known by number.
pub trait Router {
    fn advertise(&mut self, worker: usize, message: &Advertisement, now: Duration);
    fn route(&mut self, request: usize, prompt: &HashedPrompt, now: Duration) -> Option<Placement>;
    fn prefilled(&mut self, request: usize);
    fn finish(&mut self, request: usize, now: Duration);
}

pub struct Placement {
    pub worker: usize,
    /// A worker that holds more of the prompt, and how much.
    pub source: Option<(usize, usize)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    Reprise,
    Rival(Rival),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rival {
    RoundRobin,
    LeastLoad,
    /// Load is uneven if the most and the fewest requests differ by more than both `gap` and `ratio`.
    Sglang {
        threshold: f64,
        gap: f64,
        ratio: f64,
    },
    Dynamo {
        prefill_weight: f64,
    },
    Lmetric,
}

impl Rule {
    /// With their makers' defaults.
    pub const ALL: [Self; 6] = [
        Self::Reprise,
        Self::Rival(Rival::Lmetric),
        Self::Rival(Rival::Dynamo { prefill_weight: 1.0 }),
        Self::Rival(Rival::Sglang { threshold: 0.3, gap: 64.0, ratio: 1.5 }),
        Self::Rival(Rival::LeastLoad),
        Self::Rival(Rival::RoundRobin),
    ];

    /// The rule with other values for its `setting`th setting, in the order in which they are tuned.
    pub fn variants(self, setting: usize) -> Option<Vec<Self>> {
        let Self::Rival(rival) = self else { return None };
        let variants = match (rival, setting) {
            (Rival::Sglang { threshold, ratio, .. }, 0) => {
                [2.0, 4.0, 8.0, 16.0, 32.0, 64.0].map(|gap| Rival::Sglang { threshold, gap, ratio }).to_vec()
            }
            (Rival::Sglang { gap, ratio, .. }, 1) => {
                [0.1, 0.3, 0.5, 0.8].map(|threshold| Rival::Sglang { threshold, gap, ratio }).to_vec()
            }
            (Rival::Sglang { threshold, gap, .. }, 2) => {
                [1.1, 1.5, 3.0].map(|ratio| Rival::Sglang { threshold, gap, ratio }).to_vec()
            }
            (Rival::Dynamo { .. }, 0) => {
                [1.0, 4.0, 16.0, 64.0].map(|prefill_weight| Rival::Dynamo { prefill_weight }).to_vec()
            }
            _ => return None,
        };
        Some(variants.into_iter().map(Self::Rival).collect())
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reprise => write!(out, "reprise"),
            Self::Rival(Rival::RoundRobin) => write!(out, "round-robin"),
            Self::Rival(Rival::LeastLoad) => write!(out, "least-load"),
            Self::Rival(Rival::Sglang { threshold, gap, ratio }) => {
                write!(out, "sglang:{threshold}:{gap}:{ratio}")
            }
            Self::Rival(Rival::Dynamo { prefill_weight }) => write!(out, "dynamo:{prefill_weight}"),
            Self::Rival(Rival::Lmetric) => write!(out, "lmetric"),
        }
    }
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.split(':');
        let name = parts.next();
        let setting = |part: &str| part.parse().ok().filter(|value: &f64| (0.0..1e9).contains(value));
        let rule = match (name, parts.map(setting).collect::<Option<Vec<_>>>().as_deref()) {
            (_, Some([])) => Self::ALL.into_iter().find(|rule| rule.to_string().split(':').next() == name),
            (Some("sglang"), Some(&[threshold, gap, ratio])) => {
                Some(Self::Rival(Rival::Sglang { threshold, gap, ratio }))
            }
            (Some("dynamo"), Some(&[prefill_weight])) => Some(Self::Rival(Rival::Dynamo { prefill_weight })),
            _ => None,
        };
        rule.ok_or_else(|| format!("it must be one of {}", Self::ALL.map(|rule| rule.to_string()).join(", ")))
    }
}
