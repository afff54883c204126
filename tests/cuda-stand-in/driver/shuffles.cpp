// Shuffles and votes.

#include "block.h"
#include "fault.h"

namespace stand_in {
namespace {

struct Exchange {
    unsigned value;
    unsigned source_lane;
    unsigned result;
};

void demand_whole_warp(unsigned mask, int line) {
    if (mask != ~0u) {
        fault("the stand-in knows only the mask of all lanes, and line %d has %#x", line, mask);
    }
}

void shuffle_lanes(WarpOperands& lanes) {
    constexpr unsigned UNDEFINED = ~0u;
    for (void* operands : lanes) {
        if (auto* lane = static_cast<Exchange*>(operands)) {
            auto* source = static_cast<Exchange*>(lanes[lane->source_lane]);
            lane->result = source == nullptr ? UNDEFINED : source->value;
        }
    }
}

void count_votes(WarpOperands& lanes) {
    unsigned votes = 0;
    for (int index = 0; index < warpSize; ++index) {
        if (auto* lane = static_cast<Exchange*>(lanes[index])) {
            votes |= lane->value << index;
        }
    }
    for (void* operands : lanes) {
        if (auto* lane = static_cast<Exchange*>(operands)) {
            lane->result = votes;
        }
    }
}

}  // namespace

void sync_warp(unsigned mask, int line) {
    demand_whole_warp(mask, line);
    run_for_warp([](WarpOperands&) {}, nullptr, line);
}

unsigned shuffle(unsigned mask, unsigned value, unsigned source_lane, int line) {
    demand_whole_warp(mask, line);
    Exchange exchange = {.value = value, .source_lane = source_lane, .result = 0};
    run_for_warp(shuffle_lanes, &exchange, line);
    return exchange.result;
}

unsigned ballot(unsigned mask, bool vote, int line) {
    demand_whole_warp(mask, line);
    Exchange exchange = {.value = vote, .source_lane = 0, .result = 0};
    run_for_warp(count_votes, &exchange, line);
    return exchange.result;
}

}  // namespace stand_in
