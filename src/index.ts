export * from '@metaq/admin';
export * from '@metaq/consumer';
export * from '@metaq/producer';
