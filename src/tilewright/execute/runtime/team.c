/* Runs a job on several threads.
 *
 * PyTorch's OpenMP threads spin for milliseconds after each operator, and would take the cores
 * from threads of our own. So the job runs on that team where there is one, except after a fork,
 * which OpenMP does not survive.
 */

static bool forked;
static void (*team_job)(i64 member);
static i64 team_members, team_arrivals;

static void note_fork(void) { forked = true; }

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, note_fork);
}

static i64 openmp_threads(void) {
    int (*count)(void) = forked ? NULL : dlsym(RTLD_DEFAULT, "omp_get_max_threads");
    return count && dlsym(RTLD_DEFAULT, "GOMP_parallel") ? count() : 0;
}

/* PyTorch counts cores and not their hardware threads, and so does the default here. */
static i64 team_size(i64 wanted) {
    i64 theirs = openmp_threads();
    if (wanted < 0) wanted = theirs > 1 && 2 * theirs >= -wanted ? MIN(theirs, -wanted) : -wanted;
    return MIN(wanted, MAX_THREADS);
}

static void *join_team(void *argument UNUSED) {
    i64 member = __atomic_fetch_add(&team_arrivals, 1, __ATOMIC_RELAXED);
    if (member < team_members) team_job(member);
    return NULL;
}

/* Fewer members than `size` may run, but at least one does. */
static void run_team(i64 size, void (*job)(i64 member)) {
    team_job = job, team_members = size, team_arrivals = 0;
    if (size <= openmp_threads()) {
        void (*parallel)(void *(*)(void *), void *, unsigned, unsigned) =
            dlsym(RTLD_DEFAULT, "GOMP_parallel");
        parallel(join_team, NULL, 0, 0);
        return;
    }
    pthread_t threads[MAX_THREADS];
    i64 started = 0;
    while (started < size - 1 && !pthread_create(&threads[started], NULL, join_team, NULL))
        started++;
    join_team(NULL);
    while (started) pthread_join(threads[--started], NULL);
}
