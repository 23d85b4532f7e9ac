python: 3.11.7
build_dependencies:
- pip==23.2.1
- setuptools==65.5.0
- wheel==0.48.0
dependencies:
- -r requirements.txt
