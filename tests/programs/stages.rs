// As stages.cc.
#[inline(always)]
fn parse(mut x: u64, rounds: i64) -> u64 {
    for _ in 0..rounds {
        x = (x ^ x >> 29).wrapping_mul(0x9E3779B97F4A7C15); // parsing
    }
    x
}

#[inline(always)]
fn scale(mut x: u64, rounds: i64) -> u64 {
    for _ in 0..rounds {
        x = (x ^ x >> 31).wrapping_mul(0xBF58476D1CE4E5B9); // scaling
    }
    x
}

#[inline(always)]
fn store(mut x: u64, rounds: i64) -> u64 {
    for _ in 0..rounds {
        x = (x ^ x >> 27).wrapping_mul(0x94D049BB133111EB); // storing
    }
    x
}

#[no_mangle]
pub extern "C" fn run(rounds: i64) -> u64 {
    store(scale(parse(rounds as u64, 3 * rounds), rounds), rounds)
}
