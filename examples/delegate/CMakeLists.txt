cmake_minimum_required(VERSION 3.16)
project(npu_simulator CXX)

add_library(simulator MODULE simulator.cpp)
set_target_properties(simulator PROPERTIES CXX_STANDARD 17 PREFIX "" SUFFIX ".so")
