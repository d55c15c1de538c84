// Runs the kernels' per-thread code on the CPU. Each lane of a warp is a coroutine, which yields at every exchange.
#include <ucontext.h>

#include <cstring>
#include <functional>
#include <vector>

#include "pointnet.h"

using namespace edgedeploy::pointnet;

namespace {

ucontext_t scheduler, lanes[kLanes];
uint32_t offered[kLanes], shown[kLanes];
int running;
std::function<void(int)> program;

struct HostWarp {
    int lane;

    void exchange(uint32_t bits) {
        offered[lane] = bits;
        swapcontext(&lanes[lane], &scheduler);
    }

    uint32_t vote(bool flag) {
        exchange(flag);
        uint32_t bits = 0;
        for (int other = 0; other < kLanes; ++other) bits |= shown[other] << other;
        return bits;
    }

    template <class T>
    T swap(T value, int mask) {
        uint32_t bits;
        std::memcpy(&bits, &value, 4);
        exchange(bits);
        std::memcpy(&value, &shown[lane ^ mask], 4);
        return value;
    }
};

void start(int lane) {
    program(lane);
    --running;
}

// False if the lanes do not all make the same number of exchanges, which would hang a GPU.
bool runWarp() {
    static std::vector<char> stacks(kLanes << 16);
    for (int lane = 0; lane < kLanes; ++lane) {
        getcontext(&lanes[lane]);
        lanes[lane].uc_stack = {&stacks[lane << 16], 0, 1 << 16};
        lanes[lane].uc_link = &scheduler;
        makecontext(&lanes[lane], reinterpret_cast<void (*)()>(start), 1, lane);
    }
    for (running = kLanes; running == kLanes;) {
        for (ucontext_t& lane : lanes) swapcontext(&scheduler, &lane);
        std::memcpy(shown, offered, sizeof shown);
    }
    return running == 0;
}

template <class Element>
void group(int batch, int points, int width, int picks, void const* features, int const* indices, void* out) {
    for (int item = 0; item < batch; ++item) {
        for (uint32_t position = 0; position < uint32_t(picks * width); ++position) {
            static_cast<Element*>(out)[item * picks * width + position] = pickElement(
                position, static_cast<Element const*>(features) + item * points * width, points, width,
                indices + item * picks);
        }
    }
}

}  // namespace

extern "C" int query_ball_point(int batch, int points, int balls, float radius, int slots, float const* cloud,
                                float const* centres, int* indices, int* counts) {
    for (int row = 0; row < batch * balls; ++row) {
        program = [&](int lane) {
            HostWarp warp{lane};
            fillBall(warp, lane, cloud + row / balls * points * 3, points, centres + row * 3,
                     largestSquareInside(radius), slots, indices + row * slots, counts + row);
        };
        if (!runWarp()) return 1;
    }
    return 0;
}

extern "C" int group_point(int batch, int points, int channels, int picks, float const* features, int const* indices,
                           float* out) {
    if (channels % 4) {
        group<float>(batch, points, channels, picks, features, indices, out);
    } else {
        group<float4>(batch, points, channels / 4, picks, features, indices, out);
    }
    return 0;
}
