// The rotary pendulum on an Arduino Uno: two quadrature encoders, one H-bridge and a stop switch.
//
//   D2, D3   arm encoder A, B            D7        bridge enable      (10 kΩ to ground)
//   D4, D5   pendulum encoder A, B       D9, D10   bridge IN1, IN2    (10 kΩ to ground each)
//   D8       stop switch, normally closed, to ground

#include <ServoloopLink.h>
#include <avr/sleep.h>
#include <avr/wdt.h>
#include <util/atomic.h>

#if !defined(__AVR_ATmega328P__) || F_CPU != 16000000L
#error "This sketch uses the pins and timers of an ATmega328P at 16 MHz, as on the Uno R3."
#endif

constexpr double kSupplyVolts = 12;
constexpr double kCapVolts = 5;
constexpr int16_t kCap = servoloop::output_for(kCapVolts, kSupplyVolts);
constexpr uint32_t kBaud = 1000000;
constexpr uint16_t kPwmTop = 400;  // Up and down at 16 MHz makes 20 kHz, which is above hearing.

constexpr uint8_t kArmShift = PD2, kPendulumShift = PD4;
constexpr uint8_t kEncoderPins = 3 << kArmShift | 3 << kPendulumShift;
constexpr uint8_t kEnablePin = _BV(PD7);
constexpr uint8_t kStopPin = _BV(PB0);
constexpr uint8_t kPwmPins = _BV(PB1) | _BV(PB2);
// Timer1 with its two pins connected, and with both left to PORTB, which holds them low.
constexpr uint8_t kPulsing = _BV(COM1A1) | _BV(COM1B1) | _BV(WGM11), kBothLow = _BV(WGM11);

servoloop::Quadrature arm, pendulum;
volatile bool stop_opened = false;

ISR(PCINT2_vect) {
  const uint8_t lines = PIND;
  arm.update(lines >> kArmShift);
  pendulum.update(lines >> kPendulumShift);
}

// Either edge means that the switch has been open. The drive ends here, whatever loop() is doing.
ISR(PCINT0_vect) {
  TCCR1A = kBothLow;
  stop_opened = true;
}

struct Furuta {
  static constexpr uint8_t kSensors = 2, kActuators = 1;

  int16_t cap(uint8_t) { return kCap; }
  uint32_t now_us() { return micros(); }
  int receive() { return Serial.read(); }
  void send(const uint8_t* bytes, uint8_t size) { Serial.write(bytes, size); }

  bool stop_pressed() {
    bool opened;
    ATOMIC_BLOCK(ATOMIC_RESTORESTATE) {
      opened = stop_opened;
      stop_opened = false;
    }
    return opened || (PINB & kStopPin);
  }

  void sample(int32_t* counts) {
    ATOMIC_BLOCK(ATOMIC_RESTORESTATE) {
      counts[0] = arm.count();
      counts[1] = pendulum.count();
    }
  }

  // Between pulses both inputs are low and the winding is shorted, so the mean voltage is linear in the duty.
  // The bridge is enabled by the first arming and stays so: once disarmed, the shorted winding brakes the motor.
  void drive(bool armed, const int16_t* outputs) {
    const int16_t output = outputs[0];
    // Rounded down, so that the cap holds at the pins.
    const uint16_t duty = static_cast<uint32_t>(abs(output)) * kPwmTop >> 15;
    // Atomic, so that this cannot undo what the stop switch's interrupt has just done.
    ATOMIC_BLOCK(ATOMIC_RESTORESTATE) {
      const bool driving = armed && !stop_opened;
      if (!driving) TCCR1A = kBothLow;
      if (output < 0) {
        OCR1A = 0;
        OCR1B = duty;
      } else {
        OCR1B = 0;
        OCR1A = duty;
      }
      if (driving) {
        TCCR1A = kPulsing;
        PORTD |= kEnablePin;
      }
    }
  }
};

Furuta furuta;
servoloop::Link<Furuta> host(furuta, "furuta");

void setup() {
  // If loop() hangs, the chip resets. That lets go of every pin, and the pull-downs turn the bridge off.
  MCUSR = 0;
  wdt_enable(WDTO_30MS);

  // Timer1: phase-correct PWM up to ICR1, in which a duty of zero gives no pulse at all.
  TCCR1B = 0;
  TCCR1A = kBothLow;
  TCCR1B = _BV(WGM13);
  TCNT1 = 0;
  ICR1 = kPwmTop;
  TCCR1B = _BV(WGM13) | _BV(CS10);
  DDRD |= kEnablePin;
  DDRB |= kPwmPins;

  // Pull-ups: for open-collector encoders, and so that a broken wire to the switch reads as a stop.
  PORTD |= kEncoderPins;
  PORTB |= kStopPin;
  delay(1);
  ATOMIC_BLOCK(ATOMIC_RESTORESTATE) {
    PCMSK0 = kStopPin;
    PCMSK2 = kEncoderPins;
    PCICR = _BV(PCIE0) | _BV(PCIE2);
    const uint8_t lines = PIND;
    arm.begin(lines >> kArmShift);
    pendulum.begin(lines >> kPendulumShift);
  }

  Serial.begin(kBaud);
  set_sleep_mode(SLEEP_MODE_IDLE);
  sleep_enable();
}

void loop() {
  wdt_reset();
  host.poll();

  // All work starts with an interrupt, and the clock's comes every 1.024 ms. The instruction after sei() runs before
  // any interrupt does, so a byte cannot slip in between the check and the sleep.
  cli();
  if (Serial.available() || stop_opened) {
    sei();
  } else {
    sei();
    sleep_cpu();
  }
}
