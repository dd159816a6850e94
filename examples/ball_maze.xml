<!-- A ball that is pushed along a winding corridor, from the bottom left to the green goal at the top right. -->
<mujoco model="ball maze">
  <option timestep="0.02" integrator="implicitfast"/>

  <default>
    <geom type="box" condim="1" rgba="0.45 0.45 0.5 1"/>
    <joint type="slide" damping="2"/>
    <motor ctrlrange="-1 1" gear="6"/>
  </default>

  <worldbody>
    <light pos="0 0 10" directional="true"/>
    <camera name="track" pos="0 0 9"/>
    <geom name="floor" type="plane" size="3 3 0.1" rgba="0.9 0.9 0.9 1" contype="0" conaffinity="0"/>
    <geom pos="-3 0 0.2" size="0.2 3.2 0.2"/>
    <geom pos="3 0 0.2" size="0.2 3.2 0.2"/>
    <geom pos="0 -3 0.2" size="3.2 0.2 0.2"/>
    <geom pos="0 3 0.2" size="3.2 0.2 0.2"/>
    <geom pos="-0.75 -1 0.2" size="2.25 0.2 0.2"/>
    <geom pos="0.75 1 0.2" size="2.25 0.2 0.2"/>
    <site name="goal" type="cylinder" pos="2.2 2 0" size="0.5 0.01" rgba="0.2 0.7 0.3 1"/>

    <body name="ball" pos="-2.2 -2 0.2">
      <joint name="x" axis="1 0 0"/>
      <joint name="y" axis="0 1 0"/>
      <geom type="sphere" size="0.2" mass="1" rgba="0.9 0.55 0.2 1"/>
    </body>
  </worldbody>

  <actuator>
    <motor joint="x"/>
    <motor joint="y"/>
  </actuator>

  <sensor>
    <framepos name="to_goal" objtype="site" objname="goal" reftype="body" refname="ball"/>
  </sensor>
</mujoco>
