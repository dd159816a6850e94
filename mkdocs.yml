site_name: Scout RL
site_dir: build/site
exclude_docs: /tools/
hooks: [docs/tools/source_pages.py]
use_directory_urls: false  # so that the links also work from the disk

theme:
  name: material
  font: false  # the site fetches nothing from elsewhere
  features: [navigation.tabs, navigation.footer, content.code.copy, search.highlight]
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

nav:
  - Home: index.md
  - Getting started:
      - getting-started/install.md
      - getting-started/tutorial.md
      - concepts.md
      - choosing.md
  - Guides:
      - guides/training.md
      - guides/own-environment.md
      - guides/observations.md
      - guides/fast-environments.md
      - guides/own-robot.md
      - guides/sim-to-real.md
      - guides/own-reward.md
      - guides/own-data.md
      - guides/own-algorithm.md
      - guides/quality-diversity.md
      - guides/stable-baselines3.md
      - guides/warm-starts.md
      - guides/generalisation.md
      - guides/figures.md
      - guides/suites.md
      - guides/clusters.md
      - guides/gpu.md
      - guides/deploying.md
  - Methods:
      - Online RL:
          - methods/ppo.md
          - methods/sac.md
          - methods/td3.md
          - methods/td7.md
          - methods/dqn.md
          - methods/drm.md
      - Exploration:
          - methods/bonuses.md
          - methods/counts.md
          - methods/rnd.md
          - methods/icm.md
          - methods/e3b.md
          - methods/etd.md
          - methods/go-explore.md
          - methods/learning-to-explore.md
          - methods/adversarial-surprise.md
      - Rewards:
          - methods/shaping.md
          - methods/reward-machines.md
          - methods/reward-design.md
          - methods/lare.md
          - methods/preferences.md
          - methods/heron.md
          - methods/gail.md
          - methods/success-classifier.md
          - methods/barfi.md
          - methods/explors.md
          - methods/oni.md
          - methods/vision-preferences.md
          - methods/video-stages.md
          - methods/progress.md
      - Offline RL:
          - methods/bc.md
          - methods/iql.md
          - methods/td3-bc.md
          - methods/cql.md
          - methods/rlpd.md
          - methods/mopo.md
      - Quality-diversity:
          - methods/novelty-search.md
          - methods/map-elites.md
          - methods/cma-me.md
          - methods/dcrl.md
          - methods/serene.md
          - methods/stax.md
      - Robots:
          - methods/residual.md
          - methods/reset-free.md
  - Reference:
      - reference/commands.md
      - reference/algorithm-settings.md
      - reference/reward-settings.md
      - reference/api.md
      - reference/metrics.md
      - reference/runs.md
      - reference/reports.md
      - reference/environments.md
      - reference/native-tasks.md
      - reference/mujoco.md
      - reference/arenas.md
      - reference/crafter.md
      - reference/datasets.md
      - reference/reward-programs.md
      - reference/language-models.md
  - Results: results.md
  - Development:
      - development/architecture.md
      - development/contributing.md
      - development/gpu-tests.md
