<!-- A two-wheeled balancer of about 600 g: two geared motors with encoders, and an IMU that fuses its own tilt. -->
<mujoco model="balancer">
  <compiler angle="radian"/>
  <option timestep="0.005"/>
  <worldbody>
    <light pos="0 -1 2" dir="0 0.5 -1"/>
    <geom name="floor" type="plane" size="2 2 0.1" rgba="0.8 0.8 0.8 1"/>
    <body name="chassis" pos="0 0 0.035">
      <freejoint name="base"/>
      <camera name="view" mode="trackcom" pos="0.25 -0.5 0.15" xyaxes="0.9 0.45 0 -0.08 0.16 1"/>
      <geom type="box" size="0.025 0.06 0.07" pos="0 0 0.08" mass="0.5" rgba="0.2 0.45 0.8 1"/>
      <site name="imu" pos="0 0 0.05"/>
      <body name="left_wheel" pos="0 0.08 0">
        <joint name="left" axis="0 1 0" damping="0.002" armature="2e-4"/>
        <geom type="ellipsoid" size="0.035 0.01 0.035" mass="0.04" rgba="0.15 0.15 0.15 1"/>
      </body>
      <body name="right_wheel" pos="0 -0.08 0">
        <joint name="right" axis="0 1 0" damping="0.002" armature="2e-4"/>
        <geom type="ellipsoid" size="0.035 0.01 0.035" mass="0.04" rgba="0.15 0.15 0.15 1"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <!-- Commands are volts, and each gives 0.025 N·m. -->
    <motor name="left" joint="left" gear="0.025" ctrlrange="-12 12"/>
    <motor name="right" joint="right" gear="0.025" ctrlrange="-12 12"/>
  </actuator>
  <sensor>
    <gyro name="gyro" site="imu"/>
    <!-- The way that the robot's nose points. Its z, −sin(pitch), is what an IMU's gravity vector gives. -->
    <framexaxis name="nose" objtype="site" objname="imu"/>
  </sensor>
</mujoco>
