add_subdirectory(cpu)
add_subdirectory(device)
add_subdirectory(gpu)
add_subdirectory(serving)
