<mujoco model="furuta">
  <compiler angle="radian"/>
  <option timestep="0.002" integrator="implicitfast"/>
  <visual>
    <headlight ambient="0.45 0.45 0.45" diffuse="0.6 0.6 0.6" specular="0 0 0"/>
  </visual>
  <asset>
    <texture type="skybox" builtin="flat" rgb1="0.96 0.96 0.97" rgb2="0.96 0.96 0.97" width="8" height="48"/>
  </asset>
  <default>
    <geom contype="0" conaffinity="0"/>
  </default>
  <worldbody>
    <camera name="view" pos="0.42 -0.12 0.34" xyaxes="0.275 0.962 0 -0.36 0.103 0.927"/>
    <geom name="base" type="box" size="0.04 0.04 0.075" pos="0 0 0.075" rgba="0.25 0.27 0.3 1"/>
    <body name="arm" pos="0 0 0.165">
      <!-- The armature is the rotor and hub. -->
      <joint name="arm" axis="0 0 1" range="-2.7 2.7" damping="2.7e-4" armature="4.6e-6" solreflimit="0.005 1"/>
      <!-- Uniform rods: m·l²/12 about the centre. -->
      <inertial pos="0.0425 0 0" mass="0.095" diaginertia="1e-8 5.71979e-5 5.71979e-5"/>
      <geom type="cylinder" size="0.016 0.015" rgba="0.6 0.62 0.66 1"/>
      <geom type="capsule" size="0.004" fromto="0 0 0 0.085 0 0" rgba="0.6 0.62 0.66 1"/>
      <body name="pendulum" pos="0.085 0 0">
        <joint name="pendulum" axis="1 0 0" damping="5e-5"/>
        <inertial pos="0 0 -0.0645" mass="0.024" diaginertia="3.32820e-5 3.32820e-5 1e-8"/>
        <geom type="capsule" size="0.005" fromto="0 0 0 0 0 -0.129" rgba="0.85 0.2 0.15 1"/>
        <site name="tip" pos="0 0 -0.129" size="0.001"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <!-- Torque = 0.042 · (volts − 0.042 · speed) / 8.4. -->
    <general name="motor" joint="arm" gainprm="0.005" biastype="affine" biasprm="0 0 -2.1e-4"/>
  </actuator>
</mujoco>
