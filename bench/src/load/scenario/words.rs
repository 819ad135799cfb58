//! Prompt text: common words in random order, each of which is one token in most vocabularies.

use std::sync::LazyLock;

use rand::seq::IndexedRandom;
use rand::{Rng, rng};

static WORDS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    "air animal answer apple area arm art baby back ball bank bed bird black blue boat body book box boy bread \
     bridge bright brown build call car card care cat chair change child city class clean clock cloud coat cold \
     color corn count cover cup cut dance dark day deep desk dog door dream dress drink drive dry early earth east \
     egg end eye face fall farm fast field fire fish floor flower fly food foot forest friend fruit game garden \
     gate girl glass gold grass green ground group grow hair hand happy hard hat head heart heavy help high hill \
     home horse hot hour house ice idea iron island job key king kitchen lake land large late leaf learn left \
     letter light line list long low map market meal metal milk mind money month moon morning mountain music name \
     near new night north note number ocean office oil old open page paint paper park path people picture place \
     plan plant play point quiet rain read red rich ring river road rock roof room round run salt sand school sea \
     season seed ship shop short show side silver sing sky sleep slow small snow soft song sound south space \
     spring star start stone story street strong sugar summer sun sweet table talk tall tea team time town train \
     tree valley village voice walk wall warm watch water wave west wheel white wide wild wind window winter wood \
     word work world write year yellow young"
        .split(' ')
        .collect()
});

/// Text that no run has sent before, whatever its seed.
pub fn fresh(count: usize) -> String {
    let mut text = String::new();
    append(&mut text, count, &mut rng());
    text
}

pub fn append(text: &mut String, count: usize, random: &mut impl Rng) {
    for word in std::iter::repeat_with(|| WORDS.choose(random)).flatten().take(count) {
        if !text.is_empty() {
            text.push(' ');
        }
        text.push_str(word);
    }
}
