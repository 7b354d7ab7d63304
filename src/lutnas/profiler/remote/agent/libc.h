/* The few calls of the C library that the agent makes, declared here so that it builds with no
 * NDK. build.py reads the names from the IMPORT lines to make the stubs that it links against. */
#pragma once
#define IMPORT extern
#define NULL ((void *)0)

typedef __SIZE_TYPE__ size_t;
struct timespec { long seconds, nanoseconds; };

IMPORT long read(int file, void *data, size_t size);
IMPORT long write(int file, const void *data, size_t size);
IMPORT int open(const char *path, int flags, ...);
IMPORT int rename(const char *from, const char *to);
IMPORT int close(int file);
IMPORT int dup(int file);
IMPORT int dup2(int from, int to);
IMPORT int execv(const char *path, char *const *arguments);
IMPORT void *calloc(size_t count, size_t size);
IMPORT void free(void *memory);
IMPORT void *memcpy(void *to, const void *from, size_t size);
IMPORT void *memset(void *to, int value, size_t size);
IMPORT int rand(void);
IMPORT int strcmp(const char *first, const char *second);
IMPORT size_t strlen(const char *text);
IMPORT char *strstr(const char *text, const char *part);
IMPORT char *strtok(char *text, const char *separators);
IMPORT long strtol(const char *text, char **end, int base);
IMPORT int snprintf(char *text, size_t size, const char *format, ...);
IMPORT int clock_gettime(int clock, struct timespec *time);
IMPORT int nanosleep(const struct timespec *time, struct timespec *left);
IMPORT int sched_setaffinity(int process, size_t size, const void *mask);
IMPORT int sched_getcpu(void);
IMPORT void *dlopen(const char *path, int flags);
IMPORT void *dlsym(void *library, const char *name);
IMPORT char *dlerror(void);
