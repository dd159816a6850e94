<!-- A hand that must push a puck across a table, onto the green goal. -->
<mujoco model="puck">
  <option timestep="0.02" integrator="implicitfast"/>

  <default>
    <geom condim="1" mass="1"/>
    <joint type="slide" damping="5" range="-2 2"/>
    <motor ctrlrange="-1 1" gear="8"/>
  </default>

  <worldbody>
    <light pos="0 0 10" directional="true"/>
    <camera name="track" pos="0 0 6"/>
    <geom name="table" type="plane" size="2.2 2.2 0.1" rgba="0.9 0.9 0.9 1" contype="0" conaffinity="0"/>
    <site name="goal" type="cylinder" size="0.25 0.01" rgba="0.2 0.7 0.3 1"/>

    <body name="hand" pos="0 0 0.2">
      <joint name="hand_x" axis="1 0 0"/>
      <joint name="hand_y" axis="0 1 0"/>
      <geom type="sphere" size="0.2" rgba="0.3 0.4 0.8 1"/>
    </body>
    <body name="puck" pos="0 0 0.2">
      <joint name="puck_x" axis="1 0 0"/>
      <joint name="puck_y" axis="0 1 0"/>
      <geom type="sphere" size="0.2" rgba="0.9 0.55 0.2 1"/>
    </body>
  </worldbody>

  <actuator>
    <motor joint="hand_x"/>
    <motor joint="hand_y"/>
  </actuator>
</mujoco>
