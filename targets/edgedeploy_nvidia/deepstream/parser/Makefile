DEEPSTREAM ?= /opt/nvidia/deepstream/deepstream
CUDA ?= /usr/local/cuda

libparser.so: parser.cpp task.h
	$(CXX) -std=c++14 -O2 -shared -fPIC -isystem "$(DEEPSTREAM)/sources/includes" -isystem "$(CUDA)/include" $(CXXFLAGS) -o $@ parser.cpp
	sha256sum $@ >> .built.sha256  # so that packaging again knows that it is not yours
