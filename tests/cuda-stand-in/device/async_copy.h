// `cuda::barrier`, and the inline PTX of `cp.async`.
#pragma once

STAND_IN_INLINE size_t __cvta_generic_to_shared(const void* pointer) {
    return static_cast<const unsigned char*>(pointer) - stand_in::shared_memory;
}

namespace std {

template <class T>
STAND_IN_INLINE T&& move(T& value) {
    return static_cast<T&&>(value);
}

}  // namespace std

namespace cooperative_groups {

struct thread_block {};

STAND_IN_INLINE thread_block this_thread_block() {
    return {};
}

}  // namespace cooperative_groups

namespace cuda {

enum thread_scope { thread_scope_block };

// The driver keeps the state. This only takes the room that a card's barrier takes.
template <thread_scope>
struct barrier {
    unsigned long long handle;

    struct arrival_token {
        unsigned phase;
    };

    friend void init(barrier* self, unsigned arrivals) {
        stand_in::barrier_init(__cvta_generic_to_shared(self), arrivals);
    }

    arrival_token arrive() {
        return {stand_in::barrier_arrive(__cvta_generic_to_shared(this))};
    }

    void wait(arrival_token&& token, int line = __builtin_LINE()) {
        stand_in::barrier_wait(__cvta_generic_to_shared(this), token.phase, line);
    }

    void arrive_and_wait(int line = __builtin_LINE()) {
        wait(arrive(), line);
    }
};

namespace device {

template <thread_scope scope>
STAND_IN_INLINE unsigned long long* barrier_native_handle(barrier<scope>& of) {
    return &of.handle;
}

}  // namespace device
}  // namespace cuda

namespace stand_in::ptx {

STAND_IN_INLINE void cp_async_ca_shared_cta_global(unsigned target, unsigned long long source,
                                                   unsigned bytes, unsigned source_bytes) {
    copy_async(target, reinterpret_cast<const void*>(source), bytes, source_bytes);
}

// The two differ only in which caches they fill.
#define cp_async_cg_shared_cta_global cp_async_ca_shared_cta_global

STAND_IN_INLINE void cp_async_mbarrier_arrive_shared_cta_b64(unsigned barrier) {
    commit_copies(barrier);
}

}  // namespace stand_in::ptx
