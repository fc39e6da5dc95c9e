export * from './errors.ts';
export * from './key-slots.ts';
export * from './limits.ts';
export * from './logger.ts';
export * from './names.ts';
export * from './partition.ts';
