channels:
- conda-forge
dependencies:
- python=3.11.7
- pip<=23.2.1
- pip:
  - mlflow==3.18.2
  - filelock==4.7.0
  - keras==3.15.1
  - numpy==2.4.6
  - pillow==13.0.0
  - platformdirs==4.16.0
  - pydantic==2.14.4
  - pyyaml==6.0.5
  - scipy==1.17.1
  - tensorflow==2.22.0
name: mlflow-env
