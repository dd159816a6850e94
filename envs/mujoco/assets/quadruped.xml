<!-- A 12 kg dog with a servo in each of its 12 joints. Only its feet collide, which keeps a step cheap. -->
<mujoco model="quadruped">
  <compiler angle="radian"/>
  <option timestep="0.01" integrator="implicitfast" cone="elliptic" tolerance="1e-4"/>

  <default>
    <geom contype="0" conaffinity="0" friction="0.8" rgba="0.25 0.27 0.3 1"/>
    <joint axis="0 1 0" damping="1.5" armature="0.01"/>
    <position kp="40" forcerange="-24 24" inheritrange="1"/>
    <default class="abduction">
      <joint axis="1 0 0" range="-0.8 0.8"/>
    </default>
    <default class="hip">
      <joint range="-0.7 2.4"/>
      <geom type="sphere" size="0.045" mass="0.6"/>
    </default>
    <default class="knee">
      <joint range="-2.7 -0.6"/>
    </default>
    <default class="thigh">
      <geom type="capsule" fromto="0 0 0 0 0 -0.2" size="0.024" mass="0.65" rgba="0.9 0.55 0.15 1"/>
    </default>
    <default class="shin">
      <geom type="capsule" fromto="0 0 0 0 0 -0.2" size="0.013" mass="0.2"/>
    </default>
    <default class="foot">
      <geom type="sphere" pos="0 0 -0.2" size="0.022" mass="0.05" contype="1"/>
    </default>
  </default>

  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.6 0.75 0.9" rgb2="1 1 1" width="32" height="192"/>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.75 0.78 0.8" rgb2="0.6 0.64 0.68" width="64" height="64"/>
    <material name="tiles" texture="tiles" texuniform="true" texrepeat="2 2"/>
  </asset>

  <worldbody>
    <light directional="true" dir="0.3 0.3 -1" castshadow="false"/>
    <geom name="floor" type="plane" size="0 0 1" conaffinity="1" material="tiles" rgba="1 1 1 1"/>
    <body name="torso" pos="0 0 0.43">
      <freejoint/>
      <camera name="track" mode="trackcom" pos="0 -1.2 0.3" xyaxes="1 0 0 0 0.33 1"/>
      <geom type="box" size="0.2 0.11 0.05" mass="5.7" rgba="0.9 0.55 0.15 1"/>
      <geom type="box" pos="0.25 0 0.03" size="0.05 0.045 0.035" mass="0.3"/>
      <body name="FL_hip" pos="0.19 0.14 0">
        <joint name="FL_abduction" class="abduction"/>
        <geom class="hip"/>
        <body name="FL_thigh">
          <joint name="FL_hip" class="hip"/>
          <geom class="thigh"/>
          <body name="FL_shin" pos="0 0 -0.2">
            <joint name="FL_knee" class="knee"/>
            <geom class="shin"/>
            <geom name="FL" class="foot"/>
          </body>
        </body>
      </body>
      <body name="FR_hip" pos="0.19 -0.14 0">
        <joint name="FR_abduction" class="abduction"/>
        <geom class="hip"/>
        <body name="FR_thigh">
          <joint name="FR_hip" class="hip"/>
          <geom class="thigh"/>
          <body name="FR_shin" pos="0 0 -0.2">
            <joint name="FR_knee" class="knee"/>
            <geom class="shin"/>
            <geom name="FR" class="foot"/>
          </body>
        </body>
      </body>
      <body name="RL_hip" pos="-0.19 0.14 0">
        <joint name="RL_abduction" class="abduction"/>
        <geom class="hip"/>
        <body name="RL_thigh">
          <joint name="RL_hip" class="hip"/>
          <geom class="thigh"/>
          <body name="RL_shin" pos="0 0 -0.2">
            <joint name="RL_knee" class="knee"/>
            <geom class="shin"/>
            <geom name="RL" class="foot"/>
          </body>
        </body>
      </body>
      <body name="RR_hip" pos="-0.19 -0.14 0">
        <joint name="RR_abduction" class="abduction"/>
        <geom class="hip"/>
        <body name="RR_thigh">
          <joint name="RR_hip" class="hip"/>
          <geom class="thigh"/>
          <body name="RR_shin" pos="0 0 -0.2">
            <joint name="RR_knee" class="knee"/>
            <geom class="shin"/>
            <geom name="RR" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position name="FL_abduction" joint="FL_abduction"/>
    <position name="FL_hip" joint="FL_hip"/>
    <position name="FL_knee" joint="FL_knee"/>
    <position name="FR_abduction" joint="FR_abduction"/>
    <position name="FR_hip" joint="FR_hip"/>
    <position name="FR_knee" joint="FR_knee"/>
    <position name="RL_abduction" joint="RL_abduction"/>
    <position name="RL_hip" joint="RL_hip"/>
    <position name="RL_knee" joint="RL_knee"/>
    <position name="RR_abduction" joint="RR_abduction"/>
    <position name="RR_hip" joint="RR_hip"/>
    <position name="RR_knee" joint="RR_knee"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="0 0 0.27 1 0 0 0 0 0.95 -1.8 0 0.95 -1.8 0 0.95 -1.8 0 0.95 -1.8"
         ctrl="0 0.95 -1.8 0 0.95 -1.8 0 0.95 -1.8 0 0.95 -1.8"/>
  </keyframe>
</mujoco>
