// Quadrature: counts every edge of an encoder's two lines.
#pragma once

#include <stdint.h>

namespace servoloop {

// `lines` has A in bit 0 and B in bit 1; other bits are ignored. The count rises when A leads B.
class Quadrature {
 public:
  void begin(uint8_t lines) { phase_ = phase_of(lines); }

  // Inlined, because a call makes an interrupt handler save every register, which costs more than the counting.
  __attribute__((always_inline)) void update(uint8_t lines) {
    const uint8_t phase = phase_of(lines);
    const uint8_t moved = (phase - phase_) & 3;
    phase_ = phase;
    // Two phases at once could be either way, so they count as neither.
    if (moved == 1) count_ = count_ + 1;
    if (moved == 3) count_ = count_ - 1;
  }

  // If an interrupt calls `update`, read this with interrupts off.
  int32_t count() const { return static_cast<int32_t>(count_); }

 private:
  __attribute__((always_inline)) static uint8_t phase_of(uint8_t lines) {
    if (lines & 2) lines ^= 1;
    return lines & 3;
  }

  volatile uint32_t count_ = 0;  // Unsigned, so that wrapping is defined.
  uint8_t phase_ = 0;
};

}  // namespace servoloop
