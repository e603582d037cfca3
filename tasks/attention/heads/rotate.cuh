#pragma once

#include "tasks/common/base.h"

namespace mpk::heads {

/// Turns pairs by an angle, and scales them.
struct Rotation {
  float cosine = 1, sine = 0;

  /// The library's sine would put its argument reduction in local memory.
  static MPK_DEVICE Rotation by(float angle, float length) {
    constexpr double kTurn = 6.283185307179586;
    constexpr auto kTurnHead = static_cast<float>(kTurn);
    constexpr auto kTurnTail = static_cast<float>(kTurn - kTurnHead);
    const float turns = rintf(angle * static_cast<float>(1 / kTurn));
    const float rest = fmaf(-turns, kTurnTail, fmaf(-turns, kTurnHead, angle));
    return {__cosf(rest) * length, __sinf(rest) * length};
  }

  MPK_DEVICE void apply(float& low, float& high) const {
    const float turned = low * cosine - high * sine;
    high = high * cosine + low * sine;
    low = turned;
  }
};

}  // namespace mpk::heads
