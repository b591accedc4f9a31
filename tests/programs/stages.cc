// Three stages that the compiler inlines into `run`. Each takes its rounds times the same time.
#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#define STAGE __attribute__((always_inline)) inline

namespace stages {
STAGE uint64_t parse(uint64_t x, long rounds) {
    for (long i = 0; i < rounds; i++)
        x = (x ^ x >> 29) * 0x9E3779B97F4A7C15; // parsing
    return x;
}

template <int Shift> struct Scaler {
    STAGE uint64_t scale(uint64_t x, long rounds) const {
        for (long i = 0; i < rounds; i++)
            x = (x ^ x >> Shift) * 0xBF58476D1CE4E5B9; // scaling
        return x;
    }
};
} // namespace stages

static STAGE uint64_t store(uint64_t x, long rounds) {
    for (long i = 0; i < rounds; i++)
        x = (x ^ x >> 27) * 0x94D049BB133111EB; // storing
    return x;
}

extern "C" uint64_t run(long rounds) {
    uint64_t x = stages::parse(rounds, 3 * rounds);
    x = stages::Scaler<31>().scale(x, rounds);
    return store(x, rounds);
}

extern "C" uint64_t order(long count) {
    std::vector<uint64_t> values(count);
    for (long i = 0; i < count; i++)
        values[i] = stages::parse(i, 1);
    std::sort(values.begin(), values.end(), [](uint64_t a, uint64_t b) { return a > b; }); // order
    std::map<std::string, int> seen;
    return values[0] + seen[std::to_string(count)];
}
