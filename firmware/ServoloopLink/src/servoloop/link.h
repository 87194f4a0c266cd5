// Link: answers the host, and has the last word on the motors through a watchdog, a stop switch and a cap.
#pragma once

#include "frames.h"

namespace servoloop {

// The largest output that does not pass `limit`, given in the same unit as `supply`.
constexpr int16_t output_for(double limit, double supply) {
  return limit <= 0 ? 0 : limit >= supply ? 32767 : static_cast<int16_t>(32767 * limit / supply);
}

// `Robot` is the sketch's description of its hardware:
//
//   static constexpr uint8_t kSensors, kActuators;
//   int16_t cap(uint8_t actuator);                   the largest output either way; 32767 is the supply
//   uint32_t now_us();                               may wrap
//   bool stop_pressed();                             held now, or pressed since the last call
//   void sample(int32_t* counts);
//   void drive(bool armed, const int16_t* outputs);  the outputs are capped, and zero unless armed. Zero
//                                                    should short the motor, which brakes it
//   int receive();                                   the next byte, or -1; never waits
//   void send(const uint8_t* bytes, uint8_t size);
template <class Robot>
class Link {
 public:
  // `name` is the one in the robot file.
  template <unsigned Size>
  Link(Robot& robot, const char (&name)[Size]) : robot_(robot), name_(name) {
    static_assert(Size - 1 <= kMaxName, "the robot's name is too long");
  }

  // Call at least once a millisecond: the watchdog and the stop switch act only here.
  void poll() {
    supervise();
    // Bounded, so that a flood of bytes cannot keep the caller from its other work.
    for (uint8_t i = 0; i < kBytesPerPoll; i++) {
      const int byte = robot_.receive();
      if (byte < 0) return;
      Frame frame;
      if (decoder_.feed(static_cast<uint8_t>(byte), frame)) handle(frame);
    }
  }

 private:
  enum Status : uint8_t { kArmed = 1, kWatchdog = 2, kStopSwitch = 4 };
  static constexpr uint8_t kMaxName = 64;
  static constexpr uint8_t kBytesPerPoll = 32;
  static constexpr uint16_t kMaxWatchdogMs = 1000;
  static constexpr int kArmSize = 2;
  static constexpr int kWriteSize = 2 * Robot::kActuators;
  static constexpr int kStateSize = 5 + 4 * Robot::kSensors + kWriteSize;
  static_assert(Robot::kSensors > 0 && Robot::kActuators > 0, "a robot needs a sensor and an actuator");

  // Returns whether the stop switch is pressed.
  bool supervise() {
    const bool stopped = robot_.stop_pressed();
    if (stopped) disarm(kStopSwitch);
    if ((status_ & kArmed) && static_cast<uint32_t>(robot_.now_us() - fed_us_) >= watchdog_us_) disarm(kWatchdog);
    return stopped;
  }

  void handle(const Frame& frame) {
    // First, so that a WRITE that comes too late cannot feed a watchdog that has already run out.
    const bool stopped = supervise();
    if (frame.size != (frame.kind == Kind::arm ? kArmSize : frame.kind == Kind::write ? kWriteSize : 0)) return;
    switch (frame.kind) {
      case Kind::hello:
        return send_info(frame.seq);
      case Kind::read:
        return send_state(frame.seq);
      case Kind::arm:
        if (!stopped) arm(little_u16(frame.body));
        return send_state(frame.seq);
      case Kind::disarm:
        disarm(0);
        return send_state(frame.seq);
      case Kind::write:
        if (status_ & kArmed) write(frame.body);
        return;
      default:
        return;
    }
  }

  void arm(uint16_t watchdog_ms) {
    if (watchdog_ms < 1) watchdog_ms = 1;
    if (watchdog_ms > kMaxWatchdogMs) watchdog_ms = kMaxWatchdogMs;
    watchdog_us_ = static_cast<uint32_t>(watchdog_ms) * 1000;
    fed_us_ = robot_.now_us();
    status_ = kArmed;
    zero_outputs();
  }

  void disarm(uint8_t latch) {
    status_ = (status_ | latch) & ~kArmed;
    zero_outputs();
  }

  void zero_outputs() {
    for (int16_t& output : outputs_) output = 0;
    robot_.drive(status_ & kArmed, outputs_);
  }

  void write(const uint8_t* body) {
    fed_us_ = robot_.now_us();
    for (uint8_t i = 0; i < Robot::kActuators; i++) {
      const int16_t asked = static_cast<int16_t>(little_u16(body + 2 * i));
      const int16_t cap = robot_.cap(i) > 0 ? robot_.cap(i) : 0;
      outputs_[i] = asked > cap ? cap : asked < -cap ? -cap : asked;
    }
    robot_.drive(true, outputs_);
  }

  void send_info(uint8_t seq) {
    Encoder<3 + kMaxName> reply(Kind::info, seq);
    reply.u8(kVersion);
    reply.u8(Robot::kSensors);
    reply.u8(Robot::kActuators);
    for (const char* letter = name_; *letter; letter++) reply.u8(*letter);
    reply.send_to(robot_);
  }

  void send_state(uint8_t seq) {
    int32_t counts[Robot::kSensors];
    const uint32_t sampled_us = robot_.now_us();
    robot_.sample(counts);
    Encoder<kStateSize> reply(Kind::state, seq);
    reply.u32(sampled_us);
    reply.u8(status_);
    for (int32_t count : counts) reply.u32(count);
    for (int16_t output : outputs_) reply.u16(output);
    reply.send_to(robot_);
  }

  Robot& robot_;
  const char* name_;
  Decoder<kWriteSize> decoder_;  // No request is longer than WRITE.
  uint8_t status_ = 0;
  int16_t outputs_[Robot::kActuators] = {};
  uint32_t fed_us_ = 0;
  uint32_t watchdog_us_ = 0;
};

}  // namespace servoloop
