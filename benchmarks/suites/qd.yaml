description: Population methods on the three arenas, and beside pyribs on the sphere.

defaults:
  seeds: [0, 1, 2, 3, 4]
  metric: coverage
  range: [0, 1]
  eval_episodes: 0
  quick: {seeds: [0, 1, 2], evaluations: 1e4, minutes: 0.2}

methods:
  serene: {algo: serene}
  ns: {algo: ns}
  map_elites: {algo: map_elites}
  stax: {algo: stax, evaluations: 5e4, seeds: [0, 1, 2]}
  frozen stax: {algo: stax, algo.epochs: 0, algo.selection: both, evaluations: 5e4, seeds: [0, 1, 2]}
  serene at 50k: {algo: serene, evaluations: 5e4, seeds: [0, 1, 2]}
  taxons: {algo: taxons, evaluations: 2e4, seeds: [0, 1, 2]}
  random search: {algo: map_elites, algo.batch_size: 2e4, evaluations: 2e4, seeds: [0, 1, 2], quick: false}

tasks:
  Curling: {env: Curling-v0, minutes: 1.2, methods: [serene, ns]}
  Curling by the authors' settings: &authors
    env: Curling-v1
    algo.mutation_std: 0.05
    seeds: [0, 1, 2]
    minutes: 2
    methods:
      serene: {algo.emitter_step: 0.3333}
      ns: {}
      map_elites: {seeds: [0]}
    quick: false
  Curling-v0 by the authors' settings: {<<: *authors, env: Curling-v0, seeds: [0], methods: {serene: {algo.emitter_step: 0.3333}, ns: {}}}
  HardMaze:
    env: HardMaze-v0
    minutes: 1.2
    methods:
      serene: {}
      ns: {}
      map_elites: {}
      random search: {algo.batch_size: 3e4, evaluations: 3e4, seeds: [0, 1, 2, 3, 4]}
  RedundantArm: {env: RedundantArm-v0, minutes: 0.2, methods: [serene, ns, map_elites]}
  Walker2d:
    env: Walker2d-v5
    env_kwargs.max_episode_steps: 250
    evaluations: 2560
    algo.batch_size: 64
    eval_episodes: 10
    metric: rescored_qd_score
    range: null
    seeds: [0, 1]
    minutes: 4
    methods:
      dcrl_me: {algo: dcrl_me}
      pga: {algo: dcrl_me, algo.conditioned: false, seeds: [0]}
      line mutation: {algo: map_elites}
    quick: false
  Curling from pixels: &pixels
    env: Curling-v0
    minutes: 0.8
    methods: [stax, frozen stax, serene at 50k, taxons, random search]
    quick: false
  RedundantArm from pixels: {<<: *pixels, env: RedundantArm-v0}

_score: &score {function: "scoutrl.benchmarks.measurements.qd_speed:sphere_score", alone: false, minutes: 1.4, quick: false}
_sphere: &sphere {function: "scoutrl.benchmarks.measurements.qd_speed:sphere_speed", needs: [ribs], minutes: 0.3}
_fused: &fused {function: "scoutrl.benchmarks.measurements.qd_speed:fused_speed", minutes: 0.2, quick: false}
_growth: &growth {function: "scoutrl.benchmarks.measurements.qd_speed:novelty_growth", minutes: 0.7, quick: false}

measurements:
  explore then learn:
    function: scoutrl.benchmarks.measurements.recipes:explore_then_learn
    evaluations: 1200
    online_steps: 5000
    seeds: [0, 1, 2]
    sac_seeds: [0]
    alone: false
    minutes: 9
    quick: false
  Curling beside Box2D:
    function: scoutrl.benchmarks.peers.curling_box2d:final_positions
    tasks: [Curling-v0, Curling-v1]
    policies: 2000
    needs: [Box2D]
    alone: false
    minutes: 0.5
    quick: false
  score sphere map_elites: {<<: *score, method: map_elites}
  score sphere line: {<<: *score, method: line}
  score sphere cma_mae: {<<: *score, method: cma_mae}
  speed sphere map_elites: {<<: *sphere, method: map_elites}
  speed sphere line: {<<: *sphere, method: line}
  speed sphere cma_mae: {<<: *sphere, method: cma_mae}
  speed fused Curling: {<<: *fused, task: Curling-v0}
  speed fused HardMaze: {<<: *fused, task: HardMaze-v0}
  speed fused RedundantArm: {<<: *fused, task: RedundantArm-v0}
  speed growth ns: {<<: *growth, algo: ns}
  speed growth serene: {<<: *growth, algo: serene}
