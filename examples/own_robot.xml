<!-- A two-link arm that must bring its fingertip to a target, in a vertical plane. -->
<mujoco model="reaching arm">
  <option timestep="0.005" integrator="implicitfast"/>

  <default>
    <joint axis="0 1 0" damping="0.4" armature="0.02"/>
    <geom type="capsule" size="0.025" rgba="0.9 0.55 0.2 1"/>
    <motor ctrlrange="-1 1"/>
  </default>

  <worldbody>
    <light pos="0 -1.5 2.5" dir="0 0.5 -1"/>
    <camera name="track" pos="0 -1.8 0.6" xyaxes="1 0 0 0 0 1"/>
    <geom name="floor" type="plane" size="2 2 0.1" rgba="0.8 0.8 0.8 1"/>

    <body name="upper_arm" pos="0 0 0.55">
      <joint name="shoulder"/>
      <geom fromto="0 0 0 0.3 0 0"/>
      <body name="forearm" pos="0.3 0 0">
        <joint name="elbow" range="-150 150"/>
        <geom fromto="0 0 0 0.3 0 0"/>
        <site name="tip" pos="0.3 0 0"/>
      </body>
    </body>

    <!-- Two slides make the target's place a part of qpos, so that each episode can draw its own. -->
    <body name="target" pos="0 0 0.55" gravcomp="1">
      <joint name="target_x" type="slide" axis="1 0 0"/>
      <joint name="target_z" type="slide" axis="0 0 1"/>
      <geom type="sphere" size="0.03" rgba="0.2 0.7 0.3 1" contype="0" conaffinity="0"/>
    </body>
  </worldbody>

  <actuator>
    <motor joint="shoulder" gear="8"/>
    <motor joint="elbow" gear="3"/>
  </actuator>

  <sensor>
    <framepos name="fingertip" objtype="site" objname="tip"/>
  </sensor>
</mujoco>
