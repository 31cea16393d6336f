<mujoco model="cart-pole">
  <option timestep="0.002"/>
  <default>
    <geom contype="0" conaffinity="0"/>
  </default>

  <worldbody>
    <light pos="0 -2 3" dir="0 2 -3"/>
    <geom name="rail" type="capsule" fromto="-10 0 0 10 0 0" size="0.01"/>
    <body name="cart">
      <joint name="slider" type="slide" axis="1 0 0"/>
      <geom type="box" size="0.15 0.08 0.05" mass="1" rgba="0.2 0.4 0.8 1"/>
      <body name="pole">
        <joint name="hinge" axis="0 1 0"/>
        <geom type="capsule" fromto="0 0 0 0 0 0.6" size="0.01" mass="0.01"/>
        <body name="tip" pos="0 0 0.6">
          <geom size="0.04" mass="0.2" rgba="0.9 0.4 0.1 1"/>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <motor joint="slider" ctrlrange="-20 20"/>
  </actuator>

  <keyframe>
    <!-- The pole leans, so it falls unless it is balanced. -->
    <key name="home" qpos="0 0.1"/>
  </keyframe>
</mujoco>
