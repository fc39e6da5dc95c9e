// Every export is a workload, and they run side by side.

export * from './delays.ts';
export * from './deletions.ts';
export * from './failing.ts';
export * from './kafka.ts';
export * from './pipeline.ts';
export * from './plain.ts';
