<!-- A body for tests/data/robot.yaml. It stands, but the test policy has random weights and does not walk. -->
<mujoco model="quadruped">
  <option timestep="0.002" integrator="implicitfast"/>
  <default>
    <joint axis="0 1 0" armature="0.02" damping="0.1"/>
    <geom type="capsule" size="0.02" conaffinity="0"/>
  </default>

  <worldbody>
    <geom type="plane" size="0 0 1" conaffinity="1"/>
    <body name="trunk" pos="0 0 0.31">
      <freejoint/>
      <geom type="box" size="0.2 0.08 0.04" mass="5"/>
      <body pos="0.18 0.12 0">
        <joint name="FL_hip" axis="1 0 0"/> <joint name="FL_thigh"/> <geom fromto="0 0 0 0 0 -0.2"/>
        <body pos="0 0 -0.2"> <joint name="FL_calf"/> <geom fromto="0 0 0 0 0 -0.2"/> </body>
      </body>
      <body pos="0.18 -0.12 0">
        <joint name="FR_hip" axis="1 0 0"/> <joint name="FR_thigh"/> <geom fromto="0 0 0 0 0 -0.2"/>
        <body pos="0 0 -0.2"> <joint name="FR_calf"/> <geom fromto="0 0 0 0 0 -0.2"/> </body>
      </body>
      <body pos="-0.18 0.12 0">
        <joint name="RL_hip" axis="1 0 0"/> <joint name="RL_thigh"/> <geom fromto="0 0 0 0 0 -0.2"/>
        <body pos="0 0 -0.2"> <joint name="RL_calf"/> <geom fromto="0 0 0 0 0 -0.2"/> </body>
      </body>
      <body pos="-0.18 -0.12 0">
        <joint name="RR_hip" axis="1 0 0"/> <joint name="RR_thigh"/> <geom fromto="0 0 0 0 0 -0.2"/>
        <body pos="0 0 -0.2"> <joint name="RR_calf"/> <geom fromto="0 0 0 0 0 -0.2"/> </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <motor joint="FL_hip"/> <motor joint="FL_thigh"/> <motor joint="FL_calf"/>
    <motor joint="FR_hip"/> <motor joint="FR_thigh"/> <motor joint="FR_calf"/>
    <motor joint="RL_hip"/> <motor joint="RL_thigh"/> <motor joint="RL_calf"/>
    <motor joint="RR_hip"/> <motor joint="RR_thigh"/> <motor joint="RR_calf"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="0 0 0.31  1 0 0 0  0 0.8 -1.5  0 0.8 -1.5  0 0.8 -1.5  0 0.8 -1.5"/>
  </keyframe>
</mujoco>
