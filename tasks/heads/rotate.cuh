#pragma once

#include "tasks/common/base.h"

namespace mpk::heads {

/// Turns the pair (low, high) by `angle`, and scales it. The library's sine would put its argument
/// reduction in local memory.
MPK_DEVICE void rotate(float& low, float& high, float angle, float length) {
  constexpr double kTurn = 6.283185307179586;
  constexpr auto kTurnHead = static_cast<float>(kTurn);
  constexpr auto kTurnTail = static_cast<float>(kTurn - kTurnHead);
  const float turns = rintf(angle * static_cast<float>(1 / kTurn));
  const float rest = fmaf(-turns, kTurnTail, fmaf(-turns, kTurnHead, angle));
  const float cosine = __cosf(rest) * length;
  const float sine = __sinf(rest) * length;
  const float turned = low * cosine - high * sine;
  high = high * cosine + low * sine;
  low = turned;
}

}  // namespace mpk::heads
