export * from './coalescing.ts';
export * from './mutex.ts';
export * from './promises.ts';
export * from './timers.ts';
